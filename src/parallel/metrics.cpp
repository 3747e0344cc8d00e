#include "parallel/metrics.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace weft::parallel {

Metrics::Metrics(Device& device, std::initializer_list<Fields> lists) : device_(device) {
  int64_t end = 0;
  for (const bool from_host : {false, true}) {
    first_from_host_ = end;
    for (const Fields& fields : lists) {
      for (const Field& field : fields) {
        if (field.from_host != from_host) continue;
        places_.emplace_back(field.name, Range{end, end + field.size});
        end += field.size;
      }
    }
  }
  host_.resize(end);
  values_ = device.zeros(DType::fp64, 1, end, Purpose::workspace);
}

Range Metrics::place_of(std::string_view name) const {
  const auto found = std::ranges::find(places_, name, &std::pair<std::string_view, Range>::first);
  WEFT_ASSERT(found != places_.end());
  return found->second;
}

std::span<double> Metrics::operator[](std::string_view name) {
  const Range place = place_of(name);
  return std::span(host_).subspan(place.begin, place.size());
}

void Metrics::sum_over(Group& group) {
  if (first_from_host_ < values_.cols)
    device_.upload(&host_[first_from_host_], values_.slice_cols({first_from_host_, values_.cols}));
  group.all_reduce(values_).wait();
}

}  // namespace weft::parallel
