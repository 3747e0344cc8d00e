#include "plan/memory_floor.hpp"

#include <algorithm>

#include "plan/stage_sizes.hpp"

namespace weft::plan {
namespace {

struct StageBytes {
  double state = 0;
  // In a pipeline, ZeRO 3 holds whole weights from their first use, and ZeRO 2 and 3 whole gradients.
  double whole_weights = 0, whole_gradients = 0;
  double kept = 0;      // For one micro-batch, from its forward pass to its backward pass.
  double deferred = 0;  // And from there to its wgrad.

  void add_state(double parameters, double frozen_bytes, int shard_size, const Workload& work) {
    const engine::Layout& layout = work.layout;
    const int zero = shard_size > 1 ? layout.store.zero : 0;
    const ParameterBytes each(layout.store, work.device);
    const auto cut_from = [&](int stage) { return zero >= stage ? parameters / shard_size : parameters; };
    state += each.optimizer * cut_from(1) + each.gradient * cut_from(2) + each.weight * cut_from(3);
    state += zero == 3 ? frozen_bytes / shard_size : frozen_bytes;
    if (layout.mesh.pp > 1 && zero >= 2) whole_gradients += each.gradient * parameters;
    if (layout.mesh.pp > 1 && zero == 3) whole_weights += each.weight * parameters + frozen_bytes;
  }
};

// The fullest moment of one pipeline rank. Each micro-batch of the list stands for `repeats` of them.
double walk_actions(const std::vector<parallel::Action>& actions, const std::vector<StageBytes>& stages,
                    int micro_batches, double repeats) {
  using enum parallel::Action::Kind;
  double state = 0, held = 0, most = 0;
  for (const auto [kind, stage, micro_batch] : actions) {
    const StageBytes& own = stages[stage];
    if (kind == forward && micro_batch == 0) {
      state += own.state;
      held += own.whole_weights;
    }
    if (kind != weight_backward) held += (kind == forward ? repeats : -repeats) * own.kept;
    if (kind == input_backward) held += own.deferred;
    if (kind == weight_backward) held -= own.deferred;
    if (kind == backward || kind == weight_backward) {
      if (micro_batch == 0) held += own.whole_gradients;
      if (micro_batch + 1 == micro_batches) held -= own.whole_gradients;
    }
    most = std::max(most, held);
  }
  return state + most;
}

}  // namespace

std::vector<int64_t> memory_floors(model::LayerTraces& traces, const Workload& work) {
  const engine::Layout& layout = work.layout;
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const int64_t count = micro_batches_of(layout, work.global_batch);
  const int64_t sequences = ceil_div(work.global_batch, layout.mesh.dp) / count;
  const int64_t own_tokens = sequences * layout.decoder.sample_tokens() / layout.mesh.cp;
  std::vector<StageBytes> stages;
  for (const model::LayerSize& size : stage_sizes(traces, layout)) {
    stages.push_back({.kept = static_cast<double>(own_tokens) * size.kept_bytes,
                      .deferred = static_cast<double>(own_tokens) * size.deferred_bytes});
    stages.back().add_state(size.dense, size.frozen_bytes, layout.mesh.zero_size, work);
    stages.back().add_state(size.experts, size.frozen_expert_bytes, expert_shard_size(layout.mesh), work);
    // Two copies of a byte each, which come and go with the whole weights.
    if (layout.store.zero < 3) stages.back().state += 2 * size.in_fp8;
  }

  const auto listed = static_cast<int>(std::min(count, int64_t{3} * shape.ranks));
  const double repeats = shape.schedule == parallel::Schedule::afab ? static_cast<double>(count) / listed : 1;
  std::vector<int64_t> floors;
  for (const std::vector<parallel::Action>& actions : parallel::training_actions(shape, listed))
    floors.push_back(static_cast<int64_t>(std::min(walk_actions(actions, stages, listed, repeats), 0x1p60)));
  return floors;
}

}  // namespace weft::plan
