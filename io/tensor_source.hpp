// Named tensors that are read a box at a time, so that no rank ever holds a whole model.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/range.hpp"
#include "core/dtype.hpp"

namespace weft::io {

struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;
  DType dtype = DType::fp32;    // As stored.
  std::string unreadable_type;  // Set, to "BOOL" for example, if the stored type is none of the three floats.

  // Boxes address a tensor as the matrix [product of the leading dimensions, last dimension].
  int64_t rows() const;
  int64_t cols() const { return shape.empty() ? 1 : shape.back(); }
  int64_t size() const { return rows() * cols(); }
  Box whole() const { return {{0, rows()}, {0, cols()}}; }
  bool readable() const { return unreadable_type.empty(); }
  bool operator==(const TensorInfo&) const = default;
};

// For one thread at a time.
class TensorSource {
 public:
  virtual ~TensorSource() = default;

  virtual const std::vector<TensorInfo>& tensors() const = 0;
  // Overwrites dense_out: [box.rows.size(), box.cols.size()], fp32. Holds only a few MiB besides.
  virtual void read(std::string_view name, const Box& box, float* dense_out) const = 0;

  // Null if there is no such tensor. The list must not change after the first call.
  const TensorInfo* find(std::string_view name) const;

 protected:
  // The tensor that read() is asked for. Refuses an unknown name, and fails on a box that is not inside it.
  const TensorInfo& locate(std::string_view name, const Box& box) const;

 private:
  mutable std::map<std::string, size_t, std::less<>> positions_;
};

}  // namespace weft::io
