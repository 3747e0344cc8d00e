// Widens the operands to fp32 and multiplies. As on a card, the product is rounded to D's type before the
// addend and the bias join it.
#include "cublaslt/product.hpp"

#include <algorithm>
#include <vector>

#include "cudart/numbers.hpp"
#include "ptx/fp8.hpp"

namespace weft::gpusim {
namespace {

// Dense and column-major, with the transpose applied.
std::vector<float> widen(const Matrix& matrix) {
  const Layout& layout = matrix.layout;
  const std::byte* bytes = bytes_of(matrix.region(), "cublasLtMatmul");
  std::vector<float> dense(layout.rows * layout.columns);
  const uint64_t row_step = matrix.transposed ? layout.columns : 1;
  const uint64_t column_step = matrix.transposed ? 1 : layout.rows;
  const auto fill = [&](const auto& element_at) {
    for (uint64_t column = 0; column < layout.columns; ++column)
      for (uint64_t row = 0; row < layout.rows; ++row)
        dense[row * row_step + column * column_step] = element_at(column * layout.leading + row);
  };
  if (layout.type == CUDA_R_8F_E4M3) {
    fill([&](uint64_t at) { return widen_e4m3(load<uint8_t>(bytes, at)); });
  } else {
    with_float_type(layout.type, [&]<class Element>(Element) {
      fill([&](uint64_t at) -> float { return load<Element>(bytes, at); });
    });
  }
  return dense;
}

}  // namespace

uint64_t element_bytes(cudaDataType type) {
  if (type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2) return 1;
  return with_float_type(type, [](auto element) { return sizeof element; });
}

Region Matrix::region() const {
  const uint64_t size = element_bytes(layout.type);
  return {data, layout.rows * size, layout.columns, layout.leading * size};
}

void compute(const Product& product) {
  const uint64_t m = product.d.rows();
  const uint64_t n = product.d.columns();
  const uint64_t k = product.a.columns();
  const std::vector<float> a = widen(product.a);
  const std::vector<float> b = widen(product.b);
  const std::vector<float> c = product.beta == 0 ? std::vector<float>(m * n) : widen(product.c);
  const std::vector<float> bias = product.bias.data == nullptr ? std::vector<float>(m) : widen(product.bias);
  const auto scales_of = [](const Matrix& scales, uint64_t count) {
    return scales.data == nullptr ? std::vector<float>(count, 1) : widen(scales);
  };
  const std::vector<float> a_scales = scales_of(product.a_scales, m),
                           b_scales = scales_of(product.b_scales, n);
  std::byte* d = bytes_of(product.d.region(), "cublasLtMatmul");

  std::vector<float> sums;
  for (uint64_t column = 0; column < n; ++column) {
    sums.assign(m, 0);
    for (uint64_t inner = 0; inner < k; ++inner) {
      const float factor = b[column * k + inner];
      for (uint64_t row = 0; row < m; ++row) sums[row] += a[inner * m + row] * factor;
      if (product.accumulates_fast && inner % 32 == 31)
        std::ranges::transform(sums, sums.begin(), cut_to_fp8_sum);
    }
    with_float_type(product.d.layout.type, [&]<class Element>(Element) {
      for (uint64_t row = 0; row < m; ++row) {
        const float rounded = Element(product.alpha * sums[row] * a_scales[row] * b_scales[column]);
        store(d, column * product.d.layout.leading + row,
              Element(rounded + product.beta * c[column * m + row] + bias[row]));
      }
    });
  }
}

}  // namespace weft::gpusim
