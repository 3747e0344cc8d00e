#include "parallel/zero/parameter.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weft::parallel {

LocalShape::LocalShape(const ParameterSpec& spec, int tp_rank, int tp_size)
    : rows(spec.rows()), cols(spec.cols()), boxes{Box{{0, rows}, {0, cols}}}, places(boxes) {
  const Placement& placement = spec.placement;
  if (placement.axis == Axis::none) return;
  WEFT_ASSERT(tp_size % placement.shards == 0);
  const auto along = placement.axis == Axis::rows ? &Box::rows : &Box::cols;
  int64_t& extent = placement.axis == Axis::rows ? rows : cols;
  boxes.clear();
  places.clear();
  const Box whole{{0, rows}, {0, cols}};
  int64_t first = 0, held = 0;
  for (const int64_t size :
       placement.sections.empty() ? std::span<const int64_t>(&extent, 1) : placement.sections) {
    const Range shard = part_of(size, placement.shards, tp_rank / (tp_size / placement.shards));
    boxes.emplace_back(whole).*along = shard.shifted(first);
    places.emplace_back(whole).*along = {held, held + shard.size()};
    first += size;
    held += shard.size();
  }
  extent = held;
}

UnitId ParameterRegistry::add_unit(int pipeline_rank) {
  pipeline_ranks_.push_back(pipeline_rank);
  return unit_count() - 1;
}

UnitId ParameterRegistry::first_trained_unit() const {
  const auto first = std::ranges::find_if(entries_, [](const Entry& each) { return !each.spec.frozen; });
  return first == entries_.end() ? unit_count() : first->units.front();
}

ParameterId ParameterRegistry::add(UnitId unit, const ParameterSpec& spec, int tp_rank, int tp_size) {
  entries_.push_back(
      {.spec = spec, .local = {spec, tp_rank, tp_size}, .units = {unit}, .leader = parameter_count()});
  return parameter_count() - 1;
}

std::vector<std::vector<ParameterId>> ParameterRegistry::join(std::span<const ParameterId> ids) {
  std::vector<std::vector<ParameterId>> joined;
  for (size_t i = 0; i < ids.size(); ++i) {
    WEFT_ASSERT(i == 0 || ids[i - 1] < ids[i]);
    if (i == 0 || entry(ids[i]).treatment() != entry(ids[i - 1]).treatment()) joined.emplace_back();
    joined.back().push_back(ids[i]);
    entries_[ids[i]].leader = joined.back().front();
  }
  return joined;
}

}  // namespace weft::parallel
