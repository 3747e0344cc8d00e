// What every TensorSource shares: shapes as matrices, lookup by name, and cutting boxes.
#include "io/tensor_source.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace weft {

int64_t TensorInfo::rows() const {
  int64_t product = 1;
  for (size_t axis = 0; axis + 1 < shape.size(); ++axis) product *= shape[axis];
  return product;
}

const TensorInfo* TensorSource::find(std::string_view name) const {
  const std::vector<TensorInfo>& all = tensors();
  if (positions_.empty()) {
    for (size_t position = 0; position < all.size(); ++position) positions_[all[position].name] = position;
  }
  const auto found = positions_.find(name);
  return found == positions_.end() ? nullptr : &all[found->second];
}

const TensorInfo& TensorSource::locate(std::string_view name, const Box& box) const {
  const TensorInfo* info = find(name);
  if (info == nullptr) refuse("the weights have no tensor named {}", name);
  if (box.overlap(info->whole()) != box) {
    fail("rows {} to {} and columns {} to {} are not inside {}, which is {} x {}", box.rows.begin,
         box.rows.end, box.cols.begin, box.cols.end, name, info->rows(), info->cols());
  }
  return *info;
}

std::vector<Box> cut_into_pieces(const Box& box, int64_t max_elements) {
  WEFT_ASSERT(max_elements > 0);
  std::vector<Box> pieces;
  if (box.rows.empty() || box.cols.empty()) return pieces;
  const int64_t row_step = std::max<int64_t>(1, max_elements / box.cols.size());
  const int64_t col_step = std::min(max_elements, box.cols.size());
  for (int64_t row = box.rows.begin; row < box.rows.end; row += row_step) {
    for (int64_t col = box.cols.begin; col < box.cols.end; col += col_step) {
      pieces.push_back(box.overlap({{row, row + row_step}, {col, col + col_step}}));
    }
  }
  return pieces;
}

}  // namespace weft
