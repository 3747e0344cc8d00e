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
    bool is_count = false;   // Its terms are whole numbers, so their sum is exact in any order.
  };
  using Fields = std::vector<Field>;

  // All ranks give the same fields, which start at zero. If `exact`, no sum depends on which rank has which
  // term, or on their order. A field that is no count then has one element, and takes its terms only through
  // `term` and `add`.
  Metrics(Device& device, std::initializer_list<Fields> lists, bool exact = false);

  // fp64 [1, size]
  Tensor on_device(std::string_view name) const { return values_.slice_cols(entry_of(name).place); }
  // fp64 [1, 1]: where one kernel call adds its term.
  Tensor term(std::string_view name);
  void add(std::string_view name, double term);
  // This rank's terms of a field from the host. After `download`, any field's sums.
  std::span<double> operator[](std::string_view name);

  // If exact, the host waits for the device, and has the sums afterwards.
  void sum_over(Group& group);
  // Replaces a sum, on both sides.
  void set(std::string_view name, double sum);
  // The host waits for the device.
  void download() { device_.download(values_, host_.data()); }

 private:
  struct Entry {
    std::string_view name;
    Range place;
    Range digits{};  // Of an exact sum.
  };

  const Entry& entry_of(std::string_view name) const;
  std::span<double> on_host(Range place) { return std::span(host_).subspan(place.begin, place.size()); }

  Device& device_;
  bool exact_;
  std::vector<Entry> entries_;
  std::vector<Tensor> term_pages_;
  std::vector<std::string_view> term_names_;
  int64_t first_from_host_ = 0;
  std::vector<double> host_;
  Tensor values_;
};

}  // namespace weft::parallel
