// Matrices as Hopper's kernels take them, and the tensor maps that describe them to TMA.
#pragma once

#include <cuda.h>

#include "core/tensor.hpp"

namespace weft::cuda::sm90 {

// A Tensor whose rows start on 16 bytes.
struct Matrix {
  void* data = nullptr;
  int64_t stride = 0;
  int rows = 0;
  int cols = 0;
  DType dtype = DType::bf16;

  int64_t element_bytes() const { return size_of(dtype); }
  constexpr bool is_fp32() const { return dtype == DType::fp32; }
};

inline Matrix matrix_of(const Tensor& x) {
  return {x.data, x.stride, static_cast<int>(x.rows), static_cast<int>(x.cols), x.dtype};
}

// Matrices of one shape at equal distances. They may overlap.
struct Planes {
  Matrix first;
  int count = 1;
  int64_t stride = 0;  // In elements.
};

// x cut by rows into `count` equal planes.
Planes planes_of(const Tensor& x, int64_t count = 1);
// Plane p is x from row p on. A box that begins at a negative row gets zeros there, not the rows before p.
Planes from_any_row(const Matrix& x);
// For stores that must stop at an expert's last row. Plane p is the 16 rows before row p, so a box at
// (col, 16 − count, row + count) writes `count` rows from `row`. The base lies before x, and is never
// touched.
Planes before_any_row(const Matrix& x);

// A box has `box_rows` lines of 64 or 128 bytes, swizzled over that width. Beyond the edges, loads give zeros
// and stores are dropped, except that a stored row ends only at a multiple of 16 bytes.
CUtensorMap tensor_map(const Matrix& x, int box_rows, int line_bytes = 128);
CUtensorMap tensor_map(const Planes& x, int box_rows, int line_bytes = 128);

}  // namespace weft::cuda::sm90
