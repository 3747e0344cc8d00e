// Named sums over all ranks, in fp64. However many there are, they cost one all-reduce and one download.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/device.hpp"
#include "core/group.hpp"

namespace weft::parallel {

class Metrics {
 public:
  struct Field {
    std::string_view name;
    int64_t size = 1;
    bool from_host = false;  // Otherwise kernels add to it.
  };
  using Fields = std::vector<Field>;

  // All ranks give the same fields, which start at zero.
  Metrics(Device& device, std::initializer_list<Fields> lists);

  // fp64 [1, size]
  Tensor on_device(std::string_view name) const { return values_.slice_cols(place_of(name)); }
  // This rank's terms of a field from the host. After `download`, any field's sums.
  std::span<double> operator[](std::string_view name);

  void sum_over(Group& group);
  // The host waits for the device.
  void download() { device_.download(values_, host_.data()); }

 private:
  Range place_of(std::string_view name) const;

  Device& device_;
  std::vector<std::pair<std::string_view, Range>> places_;
  int64_t first_from_host_ = 0;
  std::vector<double> host_;
  Tensor values_;
};

}  // namespace weft::parallel
