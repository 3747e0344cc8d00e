#include "plan/memory_floor.hpp"

#include <algorithm>
#include <numeric>

#include "plan/dry_run.hpp"

namespace weft::plan {
namespace {

// What some parameters take on a rank.
struct StateBytes {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  // In a pipeline, ZeRO 3 holds whole weights from their first use, and ZeRO 2 and 3 whole gradients.
  double whole_weights = 0;
  double whole_gradients = 0;

  void add(double parameters, int shard_size, const engine::Layout& layout) {
    const int zero = shard_size > 1 ? layout.store.zero : 0;
    const auto element = static_cast<double>(size_of(layout.store.compute_type));
    const auto cut_from = [&](int stage) { return zero >= stage ? parameters / shard_size : parameters; };
    optimizer += (element == 4 ? 8 : 12) * cut_from(1);
    gradients += 4 * cut_from(2);
    weights += element * cut_from(3);
    if (layout.mesh.pp > 1 && zero >= 2) whole_gradients += 4 * parameters;
    if (layout.mesh.pp > 1 && zero == 3) whole_weights += element * parameters;
  }
};

struct StageBytes : StateBytes {
  double kept = 0;      // For one micro-batch, from its forward pass to its backward pass.
  double deferred = 0;  // And from there to the weights' gradients, if the schedule puts them off.
};

// Only the matrices count, and as if tensor ranks shared none of them.
void add_block_state(const Workload& work, const model::BlockSpec& block, StateBytes& state) {
  const model::DecoderConfig& model = work.model;
  const parallel::MeshShape& mesh = work.layout.mesh;
  const double width = static_cast<double>(model.hidden_size) / mesh.tp;
  const int shard_size = mesh.zero_size > 0 ? mesh.zero_size : mesh.replicas();
  state.add(2 * width * (model.blocks.front().attention.heads + model.blocks.front().attention.kv_heads) *
                model.blocks.front().attention.head_dim,
            shard_size, work.layout);
  if (block.moe()) {
    const int64_t hidden = 3 * block.one_mlp().intermediate_size * (model.experts() / mesh.ep);
    state.add(width * static_cast<double>(hidden), std::gcd(shard_size, mesh.replicas() / mesh.ep),
              work.layout);
  } else {
    state.add(width * static_cast<double>(block.one_mlp().intermediate_size *
                                          (model.blocks.front().one_mlp().gate ? 3 : 2)),
              shard_size, work.layout);
  }
}

void add_table_state(const Workload& work, std::vector<StageBytes>& stages) {
  const engine::Layout& layout = work.layout;
  const double table = static_cast<double>(work.model.vocab_size * work.model.hidden_size) / layout.mesh.tp;
  const int shard_size = layout.mesh.zero_size > 0 ? layout.mesh.zero_size : layout.mesh.replicas();
  stages.front().add(table, shard_size, layout);
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  if (!work.model.tied_head || shape.rank_of(shape.stages() - 1) != 0)
    stages.back().add(table, shard_size, layout);
}

// The fullest moment of one pipeline rank. Each micro-batch of the list stands for `repeats` of them.
MemoryFloor::ByPurpose walk_actions(const std::vector<parallel::Action>& actions,
                                    const std::vector<StageBytes>& stages, int micro_batches,
                                    double repeats) {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double kept = 0;
  for (const auto [kind, stage, micro_batch] : actions) {
    if (kind != parallel::Action::Kind::forward || micro_batch > 0) continue;
    weights += stages[stage].weights;
    gradients += stages[stage].gradients;
    optimizer += stages[stage].optimizer;
  }
  double most = 0;
  MemoryFloor::ByPurpose fullest{};
  for (const auto [kind, stage, micro_batch] : actions) {
    const StageBytes& own = stages[stage];
    if (kind == parallel::Action::Kind::forward) {
      kept += repeats * own.kept;
      if (micro_batch == 0) weights += own.whole_weights;
    } else if (kind != parallel::Action::Kind::weight_backward) {
      kept -= repeats * own.kept;
    }
    if (kind == parallel::Action::Kind::input_backward) kept += own.deferred;
    if (kind == parallel::Action::Kind::weight_backward) kept -= own.deferred;
    if (kind == parallel::Action::Kind::backward || kind == parallel::Action::Kind::weight_backward) {
      if (micro_batch == 0) gradients += own.whole_gradients;
      if (micro_batch + 1 == micro_batches) gradients -= own.whole_gradients;
    }
    if (weights + gradients + kept <= most) continue;
    most = weights + gradients + kept;
    const auto bytes = [](double count) { return static_cast<int64_t>(std::min(count, 0x1p60)); };
    fullest = {bytes(weights), bytes(gradients), bytes(optimizer), bytes(kept), 0};
  }
  return fullest;
}

}  // namespace

// The difference that one more block makes to a dry run.
double MemoryFloor::bytes_per_token(const Workload& work, bool has_experts, Held held) {
  const engine::Layout& given = work.layout;
  const model::DecoderOptions& options = given.decoder;
  const int ep = has_experts ? given.mesh.ep : 1;
  // With full recomputation, next to all that a zero-bubble schedule holds is for the weights.
  const model::Recompute recompute = held == Held::for_weights ? model::Recompute::full : options.recompute;
  const parallel::Schedule schedule =
      held == Held::for_weights ? parallel::Schedule::zb1p : parallel::Schedule::one_f_one_b;
  const auto [entry, is_new] =
      measured_.try_emplace({held, has_experts, given.mesh.tp, ep, options.sequence_parallel,
                             options.plan.qkv, options.plan.mlp_up, recompute, given.store.compute_type});
  if (!is_new) return entry->second;

  // Enough for the allocator to round nothing up.
  const int64_t tokens = int64_t{256} * given.mesh.tp;
  const engine::Layout layout{
      .mesh = {.dp = ep, .tp = given.mesh.tp, .ep = ep},
      .store = {.compute_type = given.store.compute_type},
      .decoder = {tokens, recompute, options.plan, options.sequence_parallel, {schedule}}};
  const auto activations_with = [&](size_t blocks) {
    model::DecoderConfig model = work.model;
    model.vocab_size = given.mesh.tp;  // The peak must lie in the blocks.
    model.blocks.assign(blocks, *std::ranges::find(work.model.blocks, has_experts,
                                                   [](const auto& block) { return block.moe() != nullptr; }));
    const Workload probe{model, layout, ep};
    DryRun run(probe, 0);
    run.step(1);
    return static_cast<double>(run.fullest()[static_cast<size_t>(Purpose::activations)]);
  };
  return entry->second = (activations_with(3) - activations_with(2)) / static_cast<double>(tokens);
}

std::vector<MemoryFloor::ByPurpose> MemoryFloor::by_pipeline_rank(const Workload& work) {
  const engine::Layout& layout = work.layout;
  const parallel::PipelineShape& shape = layout.decoder.pipeline;
  const int64_t count = micro_batches_of(layout, work.global_batch);
  const int64_t sequences = ceil_div(work.global_batch, layout.mesh.dp) / count;
  const int64_t own_tokens = sequences * layout.decoder.seq_len / layout.mesh.cp;
  const auto bytes_of = [&](const model::BlockSpec& of, Held held) {
    return static_cast<double>(own_tokens) * bytes_per_token(work, of.moe(), held);
  };

  std::vector<StageBytes> stages(shape.stages());
  auto block = work.model.blocks.begin();
  for (int stage = 0; stage < shape.stages(); ++stage) {
    const int blocks = shape.stages() == 1 ? work.model.layers() : layout.decoder.stage_layers[stage];
    for (int i = 0; i < blocks; ++i, ++block) {
      add_block_state(work, *block, stages[stage]);
      stages[stage].kept += bytes_of(*block, Held::for_backward);
      if (shape.splits_backward()) stages[stage].deferred += bytes_of(*block, Held::for_weights);
    }
  }
  add_table_state(work, stages);

  const auto listed = static_cast<int>(std::min(count, int64_t{3} * shape.ranks));
  const double repeats = shape.schedule == parallel::Schedule::afab ? static_cast<double>(count) / listed : 1;
  std::vector<ByPurpose> result;
  for (const std::vector<parallel::Action>& actions : parallel::training_actions(shape, listed))
    result.push_back(walk_actions(actions, stages, listed, repeats));
  return result;
}

int64_t MemoryFloor::bytes(const Workload& work) {
  int64_t most = 0;
  for (const ByPurpose& parts : by_pipeline_rank(work))
    most = std::max(most, std::reduce(parts.begin(), parts.end()));
  return most;
}

}  // namespace weft::plan
