#include "core/tensor.hpp"

#include "base/error.hpp"

namespace weft::inline core {

Tensor Tensor::borrow(void* data, DType dtype, int64_t rows, int64_t cols) {
  return {.data = static_cast<std::byte*>(data), .dtype = dtype, .rows = rows, .cols = cols, .stride = cols};
}

Tensor Tensor::slice(const Box& box) const {
  WEFT_ASSERT(0 <= box.rows.begin && box.rows.begin <= box.rows.end && box.rows.end <= rows);
  WEFT_ASSERT(0 <= box.cols.begin && box.cols.begin <= box.cols.end && box.cols.end <= cols);
  Tensor view = *this;
  if (box.size() > 0) view.data += (box.rows.begin * stride + box.cols.begin) * size_of(dtype);
  view.rows = box.rows.size();
  view.cols = box.cols.size();
  return view;
}

Tensor Tensor::reshape(int64_t new_rows, int64_t new_cols) const {
  WEFT_ASSERT((dense() || size() == 0) && new_rows * new_cols == size());
  Tensor view = *this;
  view.rows = new_rows;
  view.cols = new_cols;
  view.stride = new_cols;
  return view;
}

}  // namespace weft::inline core
