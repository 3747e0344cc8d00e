// Decides how much to run: everything while that is quick, and otherwise what reaches the steady state.
#include "plan/memory_estimate.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "plan/dry_run.hpp"
#include "plan/memory_floor.hpp"

namespace weft::plan {
namespace {

// Budgets, in the units of `dry_cost`. They are no clocks, so an estimate never depends on the machine.
constexpr int64_t kRankBudget = 10'000;
constexpr int64_t kAllRanksBudget = 30'000;
// The host lists every token of a dry run.
constexpr int64_t kMostDryTokens = int64_t{1} << 23;
// A step starts with other free blocks than the one before, so the first few can each add to the peak.
constexpr int64_t kMostDrySteps = 4;

// Roughly the microseconds that one micro-batch takes a dry run.
int64_t dry_cost(const Workload& work) {
  const engine::Layout& layout = work.layout;
  const parallel::MeshShape& mesh = layout.mesh;
  const int64_t tokens = layout.micro_batch * layout.decoder.sample_tokens();
  const model::MoESpec experts = work.model.moe() != nullptr ? *work.model.moe() : model::MoESpec{};
  const int64_t block = 15 + (layout.decoder.sequence_parallel ? 8 * mesh.tp : 0) + int64_t{5} * mesh.cp +
                        tokens / mesh.cp * experts.top_k / 200 + int64_t{2} * experts.count;
  return block * ceil_div(work.model.layers(), mesh.pp) + tokens / 25;
}

// Enough for the rank to hold as many at once as it ever will, and then to reuse their memory.
int64_t steady_micro_batches(const parallel::PipelineShape& shape, int pipeline_rank) {
  if (shape.chunks > 1 || shape.schedule == parallel::Schedule::afab) return int64_t{2} * shape.ranks;
  return shape.ranks + 2 - (shape.splits_backward() ? 0 : pipeline_rank);
}

MemoryEstimate run_dry(const Workload& work, int rank, int64_t micro_batches) {
  // The second step matters most where memory is one stretch, and on a CPU the models are small.
  const int64_t least = work.device.kind == DeviceKind::cpu ? 2 : 1;
  int64_t steps = std::clamp(kRankBudget / (micro_batches * dry_cost(work)), least, kMostDrySteps);
  if (work.steps > 0) steps = std::min(steps, work.steps);
  DryRun run(work, rank);
  if (!work.layout.store.trains) {
    run.validate(micro_batches);
    return {rank, run.held_bytes(), run.fullest(), run.held_bytes()};
  }
  const auto settle = [&](model::ExpertChoice choice) {
    for (int64_t step = 0, held = 0; step < steps && held < run.held_bytes(); ++step) {
      held = run.held_bytes();
      run.step(micro_batches, choice);
    }
  };
  settle(model::ExpertChoice::even);
  const SentBytes sent = run.sent_in_step();
  if (work.validation_sequences > 0) run.validate(std::max(micro_batches, kRankBudget / dry_cost(work)));
  MemoryEstimate estimate{.rank = rank,
                          .peak_bytes = run.held_bytes(),
                          .by_purpose = run.fullest(),
                          .save_copy_bytes = run.saved_bytes(),
                          .host_bytes = run.host_bytes(),
                          .sent_bytes = sent};
  if (work.layout.mesh.ep > 1) settle(model::ExpertChoice::skewed);
  estimate.worst_case_bytes = run.held_bytes();
  return estimate;
}

// Carries on from `small` through `large`, for `times` their distance.
MemoryEstimate extrapolated(const MemoryEstimate& small, MemoryEstimate large, double times,
                            DeviceKind device) {
  const auto further = [&](int64_t from, int64_t to) {
    return to + static_cast<int64_t>(std::clamp(times * static_cast<double>(to - from), 0.0, 0x1p60));
  };
  const auto used = static_cast<double>(large.used_bytes());
  // A GPU's spans each waste their end.
  const double waste = device == DeviceKind::cpu ? 1 : static_cast<double>(large.peak_bytes) / used;
  for (size_t i = 0; i < kPurposes; ++i)
    large.by_purpose.at(i) = further(small.by_purpose.at(i), large.by_purpose.at(i));
  const auto growth = static_cast<int64_t>(waste * (static_cast<double>(large.used_bytes()) - used));
  large.worst_case_bytes =
      large.peak_bytes + growth +
      further(small.worst_case_bytes - small.peak_bytes, large.worst_case_bytes - large.peak_bytes);
  large.peak_bytes += growth;
  for (size_t i = 0; i < kAxisKeys.size(); ++i)
    large.sent_bytes.at(i) = further(small.sent_bytes.at(i), large.sent_bytes.at(i));
  return large;
}

// For micro-batches too large to list: from two with fewer or shorter sequences. `excess` is at least 2.
MemoryEstimate from_fewer_tokens(const Workload& work, int rank, int64_t excess) {
  const bool shortens = work.layout.decoder.seq_len > work.layout.micro_batch;
  const int64_t full = shortens ? work.layout.decoder.seq_len : work.layout.micro_batch;
  const auto at = [&](int64_t size) {
    engine::Layout layout = work.layout;
    (shortens ? layout.decoder.seq_len : layout.micro_batch) = size;
    const int64_t sequences =
        micro_batches_of(work.layout, work.global_batch) * layout.micro_batch * layout.mesh.dp;
    return estimate_memory(
        {work.model, layout, shortens ? work.global_batch : sequences, work.device, work.steps}, rank);
  };
  const int64_t size = std::max<int64_t>(1, full / (2 * excess));
  return extrapolated(at(size), at(2 * size), static_cast<double>(full) / static_cast<double>(size) - 2,
                      work.device.kind);
}

// Ids, targets, positions and what each query sees stay on the device until the step ends.
int64_t index_bytes_of_micro_batch(const Workload& work, const parallel::MeshPlace& place) {
  const engine::Layout& layout = work.layout;
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const bool embeds = place.pp == 0;
  const int columns = (embeds ? 1 : 0) + (place.pp == shape.rank_of(shape.stages() - 1) ? 1 : 0) +
                      (embeds || !work.model.learned_positions() ? 1 : 0) + 2 * layout.mesh.cp;
  return columns * round_up(4 * layout.micro_batch * layout.decoder.sample_tokens() / layout.mesh.cp, 256);
}

// Rank 0 of each axis has the largest share. The others differ only by where their blocks come to lie.
std::set<int> ranks_worth_running(const Workload& work) {
  const parallel::MeshShape& mesh = work.layout.mesh;
  const int last_dp = work.global_batch % mesh.dp == 0 ? 0 : mesh.dp - 1;
  std::set<int> ranks;
  for (int pp = 0; pp < mesh.pp; ++pp) {
    for (const int dp : {0, last_dp}) {
      for (const int cp : {0, mesh.cp - 1}) {
        for (const int tp : {0, mesh.tp - 1})
          ranks.insert(parallel::rank_at({.dp = dp, .tp = tp, .cp = cp, .pp = pp}, mesh));
      }
    }
  }
  const int64_t cost = 2 * micro_batches_of(work.layout, work.global_batch) * dry_cost(work);
  if (cost <= kAllRanksBudget / std::ssize(ranks)) return ranks;
  if (mesh.pp == 1) return {0};

  // The floor knows nothing of what the embedding and the head need for a moment.
  model::LayerTraces traces(work.model);
  const std::vector<int64_t> floors = memory_floors(traces, work);
  const auto highest = static_cast<int>(std::ranges::max_element(floors) - floors.begin());
  const parallel::PipelineShape& shape = work.layout.decoder.pipeline;
  return {0, parallel::rank_at({.pp = highest}, mesh),
          parallel::rank_at({.pp = shape.rank_of(shape.stages() - 1)}, mesh)};
}

}  // namespace

int64_t MemoryEstimate::used_bytes() const { return std::reduce(by_purpose.begin(), by_purpose.end()); }

const char* purpose_key(Purpose purpose) {
  constexpr std::array<const char*, kPurposes> kKeys{"weights", "gradients", "optimizer", "activations",
                                                     "workspace"};
  return kKeys.at(static_cast<size_t>(purpose));
}

MemoryEstimate estimate_memory(const Workload& work, int rank) {
  const engine::Layout& layout = work.layout;
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const parallel::MeshPlace place = parallel::place_of(rank, layout.mesh);
  const int64_t count = micro_batches_of(layout, work.global_batch);
  const int64_t affordable = kRankBudget / 2 / dry_cost(work) / shape.ranks * shape.ranks;
  const int64_t taken = std::min(count, std::max(affordable, steady_micro_batches(shape, place.pp)));
  if (const int64_t tokens = taken * layout.micro_batch * layout.decoder.sample_tokens();
      tokens > kMostDryTokens)
    return from_fewer_tokens(work, rank, ceil_div(tokens, kMostDryTokens));

  MemoryEstimate estimate = run_dry(work, rank, taken);
  if (taken == count) return estimate;
  if (shape.schedule == parallel::Schedule::afab) {
    return extrapolated(run_dry(work, rank, taken - shape.ranks), estimate,
                        static_cast<double>(count - taken) / shape.ranks, work.device.kind);
  }
  const int64_t indices = (count - taken) * index_bytes_of_micro_batch(work, place);
  estimate.by_purpose[static_cast<size_t>(Purpose::activations)] += indices;
  estimate.peak_bytes += indices;
  estimate.worst_case_bytes += indices;
  return estimate;
}

MemoryEstimate estimate_memory(const Workload& work) {
  MemoryEstimate fullest;
  int64_t worst_case = 0;
  for (const int rank : ranks_worth_running(work)) {
    MemoryEstimate estimate = estimate_memory(work, rank);
    worst_case = std::max(worst_case, estimate.worst_case_bytes);
    if (estimate.peak_bytes > fullest.peak_bytes) fullest = estimate;
  }
  fullest.worst_case_bytes = worst_case;
  return fullest;
}

}  // namespace weft::plan
