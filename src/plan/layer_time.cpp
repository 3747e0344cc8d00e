#include "plan/layer_time.hpp"

#include <algorithm>

#include "plan/stage_sizes.hpp"

namespace weft::plan {
namespace {

// Plays a traced pass: kernels run in turn, and so do each group's transfers, beside them.
struct PassClock {
  const OperationTime& time;
  const parallel::MeshShape& mesh;
  double scale;                 // Of the traced tokens.
  double mean_keys, most_keys;  // In one block of keys.

  std::pair<Spent, double> price(const model::TracedKernel& kernel) const {
    using enum model::TracedKernel::Kind;
    const double flops = scale * kernel.flops, passing = time.memory_pass(scale * kernel.bytes);
    if (kernel.kind == on_weights) return {Spent::memory_bound, time.memory_pass(kernel.bytes)};
    if (kernel.kind == memory_bound) return {Spent::memory_bound, passing};
    if (kernel.kind == activation_of_gemm)
      return {Spent::memory_bound, passing * time.constants().activation_cost};
    // An estimate: its GEMMs are as small as those of attention over one chunk, and it computes much of it
    // twice.
    if (kernel.kind == delta_rule)
      return {Spent::attention, std::max(passing, time.attention(2 * flops, kDeltaChunk))};
    if (kernel.kind == attention)
      return {Spent::attention, std::max(passing, time.attention(flops * mean_keys, most_keys))};
    return {Spent::gemm,
            time.gemm(flops / (kernel.kind == fp8_gemm ? time.constants().fp8_speedup : 1),
                      kernel.inverse_widths + (kernel.tokens > 0 ? 1 / (scale * kernel.tokens) : 0))};
  }

  std::pair<Spent, double> price(const model::TracedTransfer& transfer) const {
    using enum model::TracedTransfer::Pattern;
    const auto [axis, stride] = transfer.role.axis == parallel::MeshAxis::tp ? std::pair{Spent::tp, 1}
                                : transfer.role.axis == parallel::MeshAxis::cp
                                    ? std::pair{Spent::cp, mesh.tp}
                                    : std::pair{Spent::ep, mesh.tp * mesh.cp};
    const RankRun ranks{transfer.ranks, stride};
    const double sent = scale * transfer.sent_bytes, with_own_part = sent * ranks.size / (ranks.size - 1);
    if (transfer.pattern == neighbour) return {axis, time.hop(ranks, sent)};
    if (transfer.pattern == all_to_all) return {axis, time.all_to_all(ranks, with_own_part)};
    return {axis, time.ring_collective(ranks, with_own_part, transfer.pattern == two_laps ? 2 : 1)};
  }

  Seconds play(const model::CallLog& calls) const {
    struct InFlight {
      Spent axis;
      double seconds, end;
    };
    std::vector<InFlight> transfers(calls.size());
    std::map<int, double> group_ends;
    Seconds spent;
    double now = 0;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (const auto* kernel = std::get_if<model::TracedKernel>(&calls[i])) {
        const auto [on, seconds] = price(*kernel);
        spent[on] += seconds;
        now += seconds;
      } else if (const auto* transfer = std::get_if<model::TracedTransfer>(&calls[i])) {
        const auto [axis, seconds] = price(*transfer);
        double& end = group_ends[transfer->group];
        end = std::max(end, now) + seconds;
        transfers[i] = {axis, seconds, end};
      } else {
        const auto [axis, seconds, end] = transfers[std::get<model::TracedWait>(calls[i]).transfer];
        spent[axis] += time.exposed(seconds, seconds - std::max(0.0, end - now));
        now = std::max(now, end);
      }
    }
    return spent;
  }
};

// Ranks that meet in a layer go at the slowest one's pace.
void add_lockstep_loss(PassTimes& layer, double loss) {
  Seconds all = layer.all();
  for (const Spent axis : {Spent::tp, Spent::cp, Spent::ep}) {
    if (all[axis] <= 0) continue;
    for (Seconds* pass : {&layer.forward, &layer.input_backward, &layer.weight_backward})
      (*pass)[axis] += loss * pass->total();
    return;
  }
}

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

const std::vector<PassTimes>& LayerTimes::by_kind(const engine::Layout& layout, int cp, int ep,
                                                  double tokens) {
  const parallel::MeshShape& mesh = layout.mesh;
  const int ulysses = cp > 1 ? mesh.ulysses : 1, ring = cp / ulysses;
  const std::vector<model::LayerTrace>& layers = traces.on(
      {.tp = mesh.tp, .cp = cp, .inner_ring = cp > 1 ? mesh.inner_ring : 0, .ep = ep, .ulysses = ulysses},
      layout.decoder, layout.store);
  // The layout's cp sets how far apart the expert ranks are.
  std::vector<PassTimes>& kinds = priced_[{layers.data(), ep > 1 ? mesh.cp : 1, tokens}];
  const OperationTime time(cluster, layout);
  const int64_t seq_len = layout.decoder.seq_len;
  for (auto kind = static_cast<int>(kinds.size()); kind < std::ssize(layers); ++kind) {
    const model::LayerTrace& layer = layers[kind];
    const PassClock clock{
        .time = time,
        .mesh = mesh,
        .scale = tokens / layer.tokens,
        .mean_keys = traces.mean_keys(kind, seq_len) / ring,
        .most_keys = std::min(traces.most_keys(kind, seq_len), static_cast<double>(seq_len) / ring)};
    kinds.push_back(
        {clock.play(layer.forward), clock.play(layer.input_backward), clock.play(layer.weight_backward)});
  }
  return kinds;
}

std::vector<PassTimes> LayerTimes::by_stage(const engine::Layout& layout, double tokens) {
  const int cp = layout.mesh.cp, ep = layout.mesh.ep;
  std::vector<PassTimes> kinds = by_kind(layout, 1, ep, tokens);
  // The ring and the experts act on different sublayers, so their effects add, and no pair needs a trace.
  // Nor does the ring's effect depend on the tp mode or the schedule.
  engine::Layout simple{layout.mesh, layout.store, layout.decoder};
  simple.decoder.sequence_parallel = false;
  simple.decoder.pipeline = {};
  const std::vector<PassTimes>&ring = by_kind(simple, cp, 1, tokens), &plain = by_kind(simple, 1, 1, tokens);
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    kinds[kind].add(plain[kind], -1);
    kinds[kind].add(ring[kind]);
    add_lockstep_loss(kinds[kind], cluster.constants.lockstep_loss);
  }
  return sum_by_stage(traces, layout, kinds);
}

}  // namespace weft::plan
