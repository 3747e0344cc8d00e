#include "plan/step_time.hpp"

#include <algorithm>
#include <cmath>

#include "plan/memory_estimate.hpp"
#include "plan/stage_sizes.hpp"

namespace weft::plan {
namespace {

// An estimate: the host's memory sees 40 bytes for each parameter, with the copies, at 40 GB/s for a rank.
constexpr double kOffloadedPerSecond = 1e9;

class StepClock {
 public:
  StepClock(LayerTimes& layers, const engine::Layout& layout, int64_t global_batch)
      : traces_(layers.traces),
        layout_(layout),
        mesh_(layout.mesh),
        shape_(layout.decoder.pipeline),
        time_(layers.cluster, layout),
        bytes_(layout.store, layers.cluster.device),
        offloads_(layout.store.offloads_from(layers.cluster.device)),
        micro_batches_(micro_batches_of(layout, global_batch)),
        passes_(static_cast<double>(micro_batches_)),
        tokens_((layout.store.exact ? static_cast<double>(layout.micro_batch)
                                    : static_cast<double>(ceil_div(global_batch, mesh_.dp)) / passes_) *
                static_cast<double>(ceil_div(layout.decoder.sample_tokens(), mesh_.cp))),
        stages_(layers.by_stage(layout, tokens_)),
        ranks_(mesh_.pp) {
    for (int stage = 0; stage < shape_.stages(); ++stage) ranks_[shape_.rank_of(stage)].add(stages_[stage]);
    const double stream =
        static_cast<double>(traces_.sample().hidden_size) / (layout.decoder.sequence_parallel ? mesh_.tp : 1);
    transfer_ = time_.hop({mesh_.pp, mesh_.tp * mesh_.replicas()}, tokens_ * stream * bytes_.weight);
  }

  // A rank cannot start before the first micro-batch has come, nor can its last gradient skip the way back.
  double least_pipeline_seconds() const {
    double way = 0;
    double longest = 0;
    for (int rank = 0; rank < mesh_.pp; ++rank) {
      longest = std::max(longest, way + passes_ * ranks_[rank].all().total());
      const PassTimes& stage = stages_[rank];
      way += transfer_ + (shape_.splits_backward() ? stage.forward.total() : stage.all().total());
    }
    return longest;
  }

  // Once the pipeline is full, each further micro-batch adds the busiest rank's time, so few are played.
  double pipeline_seconds() const {
    const double busiest = busiest_rank().total();
    if (mesh_.pp == 1) return passes_ * busiest;
    const auto played =
        static_cast<int>(std::min(micro_batches_, int64_t{4} * mesh_.pp + micro_batches_ % mesh_.pp));
    const double tick = (busiest + transfer_) * 1e-9;
    const auto ticks = [&](double seconds) { return static_cast<int64_t>(std::ceil(seconds / tick)); };
    std::vector<parallel::StageDurations> durations;
    durations.reserve(stages_.size());
    for (const PassTimes& stage : stages_) {
      durations.push_back({ticks(stage.forward.total()), ticks(stage.input_backward.total()),
                           ticks(stage.weight_backward.total()), ticks(transfer_)});
    }
    int64_t end = 0;
    for (const auto& slots :
         parallel::simulate(parallel::training_actions(shape_, played), shape_.stages(), played, durations))
      end = std::max(end, slots.back().end);
    // If the transfers are what holds the played micro-batches up, they hold up the others too.
    const double pace = std::max(busiest, transfer_ * shape_.chunks);
    return static_cast<double>(end) * tick + (passes_ - played) * pace;
  }

  Seconds busiest_rank() const {
    return std::ranges::max_element(ranks_, {}, [](const PassTimes& rank) { return rank.all().total(); })
        ->all();
  }

  double mean_work_seconds() const {
    double sum = 0;
    for (const PassTimes& rank : ranks_) sum += rank.all().total();
    return passes_ * sum / mesh_.pp;
  }

  double passes() const { return passes_; }

  // Of the rank for which they take longest.
  Seconds sums_and_update() const {
    Seconds longest;
    const std::vector<model::LayerSize> parameters = rank_sizes(traces_, layout_);
    const double table = traces_
                             .on({.tp = mesh_.tp, .ep = mesh_.ep}, layout_.decoder,
                                 layout_.store)[model::LayerTraces::kEmbedding]
                             .size.dense;
    for (int rank = 0; rank < mesh_.pp; ++rank) {
      const bool has_table = rank == 0 || rank == shape_.rank_of(shape_.stages() - 1);
      const Seconds own =
          sums_and_update(parameters[rank], has_table ? bytes_.gradient * table : 0, ranks_[rank]);
      if (own.total() > longest.total()) longest = own;
    }
    return longest;
  }

 private:
  // Transfers by what they can hide behind.
  struct SyncCost {
    double beside_forward = 0, beside_backward = 0, optimizer = 0;
  };

  bool repeats_each_pass(int from_stage) const { return layout_.store.zero >= from_stage && mesh_.pp == 1; }

  void add_sync_cost(double parameters, RankRun shard, RankRun across, SyncCost& sync) const {
    if (parameters == 0) return;
    const int zero = layout_.store.zero;
    const double gradients = bytes_.gradient * parameters;
    // A tensor that is larger than a bucket goes alone, and a block has about four.
    const double most_calls = 4.0 * traces_.blocks() / mesh_.pp + 1;
    const double calls =
        std::min(most_calls,
                 std::ceil(gradients / static_cast<double>(layout_.store.bucket_bytes_for(mesh_.zero_size))));
    const double scatter = time_.ring_collective(shard, gradients, calls);
    const double gather = time_.ring_collective(shard, parameters * bytes_.weight, calls);
    sync.beside_backward += scatter * (repeats_each_pass(2) ? passes_ : 1) + (zero == 0 ? scatter : 0) +
                            2 * time_.ring_collective(across, gradients / shard.size, calls);
    if (zero > 0) sync.beside_forward += gather * (repeats_each_pass(3) ? passes_ : 1);
    if (repeats_each_pass(3)) sync.beside_backward += gather * passes_;

    // The update reads and writes its state and writes the weight. It and the norm each read the gradient.
    double bytes = (bytes_.updated + bytes_.optimizer + bytes_.weight + 2 * bytes_.gradient) * parameters /
                   (zero > 0 ? shard.size : 1);
    if (zero >= 2) bytes += 3 * gradients / shard.size * (repeats_each_pass(2) ? passes_ : 1);
    // Every later micro-batch reads and writes the gradients that it adds to.
    if (!repeats_each_pass(2)) bytes += gradients * (passes_ - 1);
    // In an exact run each one's are first written in fp32, and read again.
    if (layout_.store.exact) bytes += 2 * gradients * passes_;
    sync.optimizer += time_.memory_pass(bytes, 2 * calls);
    if (offloads_) sync.optimizer += parameters / (zero > 0 ? shard.size : 1) / kOffloadedPerSecond;
  }

  Seconds sums_and_update(const model::LayerSize& parameters, double table_bytes,
                          const PassTimes& pass) const {
    const RankRun shard{mesh_.zero_size, mesh_.tp};
    SyncCost sync;
    add_sync_cost(parameters.dense, shard, {mesh_.replicas() / shard.size, mesh_.tp * shard.size}, sync);
    const RankRun expert_shard{expert_shard_size(mesh_), mesh_.tp * mesh_.ep};
    add_sync_cost(parameters.experts, expert_shard,
                  {mesh_.replicas() / mesh_.ep / expert_shard.size, expert_shard.stride * expert_shard.size},
                  sync);

    if (layout_.store.zero == 3) {
      const double gathers = time_.ring_collective(shard, parameters.frozen_bytes) +
                             time_.ring_collective(expert_shard, parameters.frozen_expert_bytes);
      sync.beside_forward += gathers * (repeats_each_pass(3) ? passes_ : 1);
      if (repeats_each_pass(3)) sync.beside_backward += gathers * passes_;
    }
    if (parameters.with_muon > 0) {
      const double own = parameters.with_muon / shard.size;
      sync.optimizer +=
          time_.gemm(parameters.muon_flops / mesh_.tp / (parameters.experts > 0 ? expert_shard : shard).size,
                     0) +
          2 * time_.all_to_all(shard, bytes_.gradient * own);
    }

    // Nothing hides the first layer's weights or its gradients, of which the embedding is the most.
    const double table = time_.ring_collective(shard, table_bytes);
    const double backward = pass.input_backward.total() + pass.weight_backward.total();
    Seconds seconds;
    seconds[Spent::optimizer] = sync.optimizer;
    // Quantising reads a weight twice and writes two copies, or at each gather one.
    const double quantizing = repeats_each_pass(3) && shard.size > 1 ? 10 * passes_ : 6;
    seconds[Spent::memory_bound] = time_.memory_pass(quantizing * parameters.in_fp8, 0);
    seconds[Spent::dp] =
        table + time_.exposed(sync.beside_backward - table, backward * (repeats_each_pass(2) ? passes_ : 1)) +
        time_.exposed(sync.beside_forward, pass.forward.total() * (repeats_each_pass(3) ? passes_ : 1));
    if (traces_.sample().tied_head && shape_.rank_of(shape_.stages() - 1) != 0) {
      seconds[Spent::bubble] = 2 * time_.ring_collective({2, mesh_.tp * mesh_.replicas() * (mesh_.pp - 1)},
                                                         table_bytes / shard.size);
    }
    return seconds;
  }

  model::LayerTraces& traces_;
  const engine::Layout& layout_;
  const parallel::MeshShape& mesh_;
  const parallel::PipelineShape& shape_;
  OperationTime time_;
  ParameterBytes bytes_;
  bool offloads_;
  int64_t micro_batches_;
  double passes_;
  double tokens_;  // Of a mean micro-batch, on one rank.
  std::vector<PassTimes> stages_, ranks_;
  double transfer_ = 0;  // From one stage to the next.
};

}  // namespace

StepPrediction predict_step(LayerTimes& layers, const engine::Layout& layout, int64_t global_batch) {
  const StepClock clock(layers, layout, global_batch);
  const double pipeline = clock.pipeline_seconds();
  Seconds seconds;
  seconds.add(clock.busiest_rank(), clock.passes());
  StepPrediction prediction;
  if (layout.mesh.pp > 1) {
    seconds[Spent::bubble] = pipeline - seconds.total();
    prediction.bubble = pipeline / clock.mean_work_seconds() - 1;
  }
  seconds.add(clock.sums_and_update());
  prediction.seconds.add(seconds, layers.cluster.ranks_per_core);
  return prediction;
}

double least_step_seconds(LayerTimes& layers, const engine::Layout& layout, int64_t global_batch) {
  const StepClock clock(layers, layout, global_batch);
  return layers.cluster.ranks_per_core * (clock.least_pipeline_seconds() + clock.sums_and_update().total());
}

}  // namespace weft::plan
