// Times each call of a Group, from a size that shows its latency to one that shows its bandwidth.
#include "tools/bench/bench.hpp"

namespace weft::tools {
namespace {

std::vector<int64_t> sizes_in_bytes(BenchScale scale) {
  constexpr int64_t kib = 1024;
  constexpr int64_t mib = kib * kib;
  if (scale == BenchScale::small) return {kib, 16 * kib};
  return {kib, mib, 32 * mib};  // The last is a default bucket.
}

}  // namespace

std::vector<CollectiveTiming> time_collectives(const engine::Machine& machine, DType dtype,
                                               BenchScale scale) {
  const std::unique_ptr<Group> group = machine.make_group(0, machine.job.rank(), {});
  const int ranks = group->size();
  const int next = (group->rank() + 1) % ranks;
  const int previous = (group->rank() + ranks - 1) % ranks;
  const double others = (ranks - 1.0) / ranks;

  std::vector<CollectiveTiming> timings;
  const auto time = [&](const char* name, double bus_share,
                        const std::function<Handle(const Tensor&)>& call) {
    for (const int64_t bytes : sizes_in_bytes(scale)) {
      // Zeros stay finite however often they are summed.
      const Tensor x = machine.device.zeros(dtype, 1, round_up(bytes / size_of(dtype), ranks));
      const Contender contender{machine.device, [&] { call(x).wait(); }};
      timings.push_back({.call = name,
                         .bytes = x.bytes(),
                         .bus_bytes = bus_share * static_cast<double>(x.bytes()),
                         .seconds = time_in_turns({contender}, machine.job, scale).front()});
    }
  };
  time("all_reduce", 2 * others, [&](const Tensor& x) { return group->all_reduce(x); });
  time("reduce_scatter", others, [&](const Tensor& x) { return group->reduce_scatter(x); });
  time("all_gather", others, [&](const Tensor& x) { return group->all_gather(x); });
  time("exchange", 1, [&](const Tensor& x) {
    return group->exchange({{x, next}}, {{machine.device.allocate_like(x), previous}});
  });
  return timings;
}

}  // namespace weft::tools
