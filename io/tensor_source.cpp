// What every TensorSource shares: shapes as matrices, lookup by name, and cutting boxes.
#include "io/tensor_source.hpp"

#include "base/error.hpp"

namespace weft::io {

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

}  // namespace weft::io
