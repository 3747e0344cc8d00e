// The plain CPU product behind the stand-in cuBLASLt.
#pragma once

#include <library_types.h>

#include <cstdint>

#include "cudart/memory.hpp"

namespace weft::gpusim {

// Column-major, as it is stored.
struct Layout {
  cudaDataType type = CUDA_R_32F;
  uint64_t rows = 0;
  uint64_t columns = 0;
  uint64_t leading = 0;  // Elements from one column to the next.

  bool operator==(const Layout&) const = default;
};

uint64_t element_bytes(cudaDataType type);

struct Matrix {
  const void* data = nullptr;  // On the device.
  Layout layout;
  bool transposed = false;

  uint64_t rows() const { return transposed ? layout.columns : layout.rows; }
  uint64_t columns() const { return transposed ? layout.rows : layout.columns; }
  Region region() const;
};

// d = alpha a b + beta c + bias, summed in fp32. `c` is not read if beta is 0.
struct Product {
  Matrix a, b, c, d;
  Matrix bias;  // One column, or null data.
  // For e4m3 operands: one fp32 column each, with a scale for each row of a and for each column of b.
  Matrix a_scales, b_scales;
  bool accumulates_fast = false;  // The sum stays in the tensor cores, which keep few of its bits.
  float alpha = 1;
  float beta = 0;
};

void compute(const Product& product);

}  // namespace weft::gpusim
