#include "plan/layer_time.hpp"

#include <algorithm>
#include <cmath>

#include "plan/layer_sizes.hpp"

namespace weft::plan {
namespace {

// Follows the kernels and transfers of the layers in src/model.
class LayerClock {
 public:
  LayerClock(const model::DecoderConfig& model, const engine::Layout& layout, const Cluster& cluster,
             double tokens)
      : model_(model),
        mesh_(layout.mesh),
        options_(layout.decoder),
        time_(cluster, layout),
        widths_(model, layout),
        lockstep_loss_(cluster.constants.lockstep_loss),
        tokens_(tokens),
        width_(static_cast<double>(model.hidden_size)),
        tensor_ranks_{mesh_.tp, 1} {}

  PassTimes block(const model::BlockSpec& config) const {
    const parallel::TensorPlan& plan = options_.plan;
    PassTimes times = linear(plan.qkv, width_, widths_.queries + widths_.keys_and_values);
    times.add(attention(config.attention.sliding_window));
    times.add(linear(plan.attention_out, widths_.queries, width_));
    times.add(config.moe() ? experts() : linear(plan.mlp_up, width_, widths_.ups * widths_.mlp));

    // Two norms, two residual sums, and the activation.
    const double stream = bytes_of(width_) / (options_.sequence_parallel ? mesh_.tp : 1);
    const double hidden = bytes_of(config.moe() ? model_.moe()->top_k * widths_.expert : widths_.mlp);
    const double cheap = time_.memory_pass(4 * stream + (widths_.ups + 1) * hidden, 3);
    times.forward[Spent::memory_bound] += cheap + time_.memory_pass((mesh_.tp > 1 ? 6 : 2) * stream, 0);
    times.input_backward[Spent::memory_bound] +=
        time_.memory_pass(8 * stream + (2 * widths_.ups + 1) * hidden, 5) +
        (options_.recompute == model::Recompute::selective ? cheap : 0);
    // A replay stops before the last product.
    if (options_.recompute == model::Recompute::full) times.input_backward.add(times.forward);
    if (!config.moe()) times.add(linear(plan.mlp_down, widths_.mlp, width_));

    if (mesh_.tp > 1 || mesh_.cp > 1 || (mesh_.ep > 1 && config.moe())) {
      const Spent axis = mesh_.tp > 1 ? Spent::tp : (mesh_.cp > 1 ? Spent::cp : Spent::ep);
      for (Seconds* pass : {&times.forward, &times.input_backward, &times.weight_backward})
        (*pass)[axis] += lockstep_loss_ * pass->total();
    }
    return times;
  }

  PassTimes embedding() const {
    PassTimes times;
    times.forward[Spent::memory_bound] = time_.memory_pass(2 * bytes_of(width_));
    times.forward[Spent::tp] = (options_.sequence_parallel ? 1 : 2) * tensor_pass(width_);
    times.input_backward[Spent::tp] = options_.sequence_parallel ? tensor_pass(width_) : 0;
    times.weight_backward[Spent::memory_bound] = time_.memory_pass(bytes_of(width_) + 8 * tokens_ * width_);
    return times;
  }

  // It makes its gradients in the forward pass.
  PassTimes head() const {
    const auto vocabulary = static_cast<double>(model_.vocab_size);
    const bool by_features = options_.plan.token_table == parallel::Axis::cols;
    const double ids = vocabulary / (by_features ? 1 : mesh_.tp);
    PassTimes times;
    times.forward[Spent::products] = 3 * time_.product(tokens_, ids, width_ / (by_features ? mesh_.tp : 1));
    times.forward[Spent::memory_bound] = time_.memory_pass(8 * tokens_ * ids + bytes_of(ids + 5 * width_), 4);
    times.forward[Spent::tp] = 2 * time_.ring_collective(tensor_ranks_, by_features ? 4 * tokens_ * ids : 0) +
                               2 * tensor_pass(width_);
    return times;
  }

 private:
  double bytes_of(double features) const { return tokens_ * features * time_.element_bytes(); }

  // One gathering or scattering of all tokens among the tensor ranks.
  double tensor_pass(double features) const {
    return options_.sequence_parallel
               ? (mesh_.tp - 1) * time_.hop(tensor_ranks_, bytes_of(features) / mesh_.tp)
               : time_.ring_collective(tensor_ranks_, bytes_of(features));
  }

  // The sizes are of the tensors that this rank has before and after the layer.
  PassTimes linear(parallel::Split split, double in, double out) const {
    const double own_in = in / (split == parallel::Split::sliced ? mesh_.tp : 1);
    const double own_out = out / (split == parallel::Split::gathered ? mesh_.tp : 1);
    const double blocks = options_.sequence_parallel ? mesh_.tp : 1;
    const double product = blocks * time_.product(tokens_ / blocks, own_out, own_in);
    const double weight_gemm = time_.product(own_out, own_in, tokens_);
    PassTimes times;
    times.forward[Spent::products] = times.input_backward[Spent::products] = product;
    times.weight_backward[Spent::products] = weight_gemm;

    double& forward = times.forward[Spent::tp];
    double& backward = times.input_backward[Spent::tp];
    const double meanwhile = options_.pipeline.splits_backward() ? 0 : weight_gemm;
    const bool by_output = split == parallel::Split::column || split == parallel::Split::gathered;
    if (options_.sequence_parallel) {
      // The first or last block has no transfer beside it. A column layer gathers its input once more.
      const double beside = product * (blocks - 1) / blocks;
      const double pass = tensor_pass(by_output ? in : out);
      forward = time_.exposed(pass, beside);
      backward = by_output ? time_.exposed(2 * pass, beside + meanwhile) : forward;
    } else if (by_output) {
      forward = split == parallel::Split::gathered ? tensor_pass(out) : 0;
      backward = time_.exposed(2 * tensor_pass(in), meanwhile);
    } else {
      forward = 2 * tensor_pass(out);
      backward = split == parallel::Split::sliced ? tensor_pass(in) : 0;
    }
    return times;
  }

  PassTimes attention(int64_t sliding_window) const {
    const auto length = static_cast<double>(options_.seq_len);
    const double reach = sliding_window > 0 ? std::min(static_cast<double>(sliding_window), length) : length;
    const double seen = reach * (1 - reach / (2 * length));
    const double hops = mesh_.cp;
    const double block_keys = std::min(reach, length / hops);
    const double flops = 4 * tokens_ * widths_.queries * seen / hops;
    const double forward = time_.attention(flops, block_keys);
    const double backward = time_.attention(2.5 * flops, block_keys);
    PassTimes times;
    times.forward[Spent::attention] = hops * forward;
    times.input_backward[Spent::attention] = hops * backward;
    const double rope = model_.learned_positions()
                            ? 0
                            : time_.memory_pass(bytes_of(2 * widths_.queries + widths_.keys_and_values));
    times.forward[Spent::memory_bound] = rope;
    times.input_backward[Spent::memory_bound] = rope + time_.memory_pass(2 * bytes_of(widths_.queries));
    if (mesh_.cp == 1) return times;

    // The hop to the next inner ring has a whole lap to arrive. Gradients, in fp32, follow hop by hop.
    const RankRun ring{mesh_.cp, mesh_.tp};
    const RankRun inner{mesh_.inner_ring, mesh_.tp};
    const double laps = hops / mesh_.inner_ring;
    const double block = bytes_of(widths_.keys_and_values);
    const double gradient = 4 * tokens_ * widths_.keys_and_values;
    const auto blocks_beside = [&](double compute) {
      return (hops - laps) * time_.exposed(time_.hop(inner, block), compute) +
             (laps - 1) * time_.exposed(time_.hop(ring, block), mesh_.inner_ring * compute);
    };
    const double partial_sums = 8 * tokens_ * widths_.queries;
    times.forward[Spent::cp] = blocks_beside(forward) + hops * time_.memory_pass(partial_sums);
    times.input_backward[Spent::cp] =
        blocks_beside(backward) + (hops - laps) * time_.exposed(time_.hop(inner, gradient), backward) +
        (laps - 1) * time_.exposed(time_.hop(ring, gradient), backward) + time_.hop(ring, gradient) +
        hops * time_.memory_pass(partial_sums + 4 * gradient, 3);
    return times;
  }

  PassTimes experts() const {
    const model::MoESpec& experts = *model_.moe();
    const double own = static_cast<double>(experts.count) / mesh_.ep;
    const double rows = tokens_ * experts.top_k / own;
    const double products = time_.product(rows, widths_.ups * widths_.expert, width_, own) +
                            time_.product(rows, width_, widths_.expert, own) +
                            time_.product(tokens_, experts.count, width_);
    const double routed = bytes_of(experts.top_k * width_);
    PassTimes times;
    times.weight_backward[Spent::products] = products;
    for (Seconds* pass : {&times.forward, &times.input_backward}) {
      (*pass)[Spent::products] = products;
      (*pass)[Spent::memory_bound] = time_.memory_pass(4 * routed + 2 * bytes_of(width_), 8);
      (*pass)[Spent::ep] = 2 * time_.all_to_all({mesh_.ep, mesh_.tp * mesh_.cp}, routed);
      (*pass)[Spent::tp] = 2 * tensor_pass(width_);
    }
    if (options_.sequence_parallel) times.input_backward[Spent::tp] += tensor_pass(width_);
    return times;
  }

  const model::DecoderConfig& model_;
  const parallel::MeshShape& mesh_;
  const model::DecoderOptions& options_;
  OperationTime time_;
  LayerWidths widths_;
  double lockstep_loss_, tokens_, width_;
  RankRun tensor_ranks_;
};

}  // namespace

Seconds PassTimes::all() const {
  Seconds sum = forward;
  sum.add(input_backward);
  sum.add(weight_backward);
  return sum;
}

void PassTimes::add(const PassTimes& other, double times) {
  forward.add(other.forward, times);
  input_backward.add(other.input_backward, times);
  weight_backward.add(other.weight_backward, times);
}

std::vector<PassTimes> stage_times(const model::DecoderConfig& model, const engine::Layout& layout,
                                   const Cluster& cluster, double tokens) {
  const LayerClock clock(model, layout, cluster, tokens);
  const auto alike = [](const model::BlockSpec& a, const model::BlockSpec& b) {
    return a.attention.sliding_window == b.attention.sliding_window && a.mlp.index() == b.mlp.index();
  };
  std::vector<PassTimes> stages(layout.decoder.stage_layers.size());
  auto block = model.blocks.begin();
  model::BlockSpec timed = *block;
  PassTimes times = clock.block(timed);
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (const auto end = block + layout.decoder.stage_layers[stage]; block != end;) {
      if (!alike(*block, timed)) times = clock.block(timed = *block);
      const auto next =
          std::find_if(block, end, [&](const model::BlockSpec& other) { return !alike(other, timed); });
      stages[stage].add(times, static_cast<double>(next - block));
      block = next;
    }
  }
  stages.front().add(clock.embedding());
  stages.back().add(clock.head());
  return stages;
}

}  // namespace weft::plan
