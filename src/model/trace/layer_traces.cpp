#include "model/trace/layer_traces.hpp"

#include <algorithm>
#include <utility>

#include "model/attention/rope.hpp"
#include "model/block.hpp"
#include "model/embedding.hpp"
#include "model/head/lm_head.hpp"
#include "model/moe/aux_loss.hpp"
#include "model/stage_edge.hpp"
#include "model/trace/counting_device.hpp"
#include "model/trace/counting_group.hpp"
#include "parallel/pipeline/stage.hpp"

namespace weft::model {
namespace {

// Enough to reach every expert and for the allocator to round little up, and still one slice of the head.
constexpr int64_t kTracedTokens = 256;

std::vector<LayerTrace> trace_layers(const DecoderConfig& config, const std::vector<int>& examples,
                                     parallel::UnitId first_trained, const parallel::MeshShape& shape,
                                     const DecoderOptions& options, parallel::StoreOptions store_options,
                                     int64_t least_tokens) {
  CallLog log;
  CountingDevice device({DeviceKind::cuda}, shape, 0, &log);
  parallel::Mesh mesh(counting_groups(log), shape, 0);
  store_options.zero = 0;
  store_options.trains = true;
  store_options.exact = false;  // Its cost does not grow with the tokens.
  parallel::ParameterStore store(device, mesh, config.tuning.applied_to(store_options));
  const parallel::ParallelContext context{device, mesh, store, options.sequence_parallel, options.plan};

  // Each layer's unit has the number of its kind.
  ForwardContexts batches;
  Embedding embedding(context, config, store.add_unit(0), batches);
  LmHead head(context, config, store.add_unit(0), batches, embedding.token_table(), false);
  std::deque<Block> blocks;
  std::vector<parallel::Layer*> layers{&embedding, &head};
  embedding.is_inert = first_trained > 0;
  for (const int block : examples) {
    layers.push_back(&blocks.emplace_back(BlockPlace{context, config, store.add_unit(0), block}, batches));
    layers.back()->is_inert = 1 + block < first_trained;
  }
  store.allocate();

  std::vector<LayerTrace> traces(layers.size());
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    const auto& parameter = store.entry(id);
    const int holder = parameter.spec.placement.expert_rank;
    const auto size = static_cast<double>(holder <= 0 ? parameter.local.size() : 0);
    LayerTrace& trace = traces[parameter.units.front()];
    if (!parameter.is_stateless()) {
      (holder < 0 ? trace.size.dense : trace.size.experts) += size;
      if (parameter.units.size() > 1) traces[parameter.units.back()].shared_parameters += size;
    } else if (size > 0) {
      if (parameter.spec.role != parallel::Role::buffer) trace.size.frozen += size;
      (holder < 0 ? trace.size.frozen_bytes : trace.size.frozen_expert_bytes) += static_cast<double>(
          parameter.stored_size() * size_of(parameter.is_packed() ? DType::i32 : store_options.compute_type));
    }
    if (parameter.spec.takes_muon && !parameter.spec.frozen && size > 0) {
      trace.size.with_muon += size;
      trace.size.muon_flops += parameter.spec.muon_flops();
    }
    if (parameter.fp8.blocks == 0) continue;
    trace.size.in_fp8 += size;
    // That is done once for many micro-batches, and so is kept out of their trace.
    if (parameter.leader == id) store.weights().in_fp8({&id, 1}, false);
  }
  log.clear();

  const int64_t tokens = round_up(least_tokens, shape.tp);
  const std::vector<int32_t> ids(tokens * shape.cp);
  std::vector<Tensor> rope_tables;
  rope_tables.reserve(config.ropes.size());
  for (const RopeConfig& rope : config.ropes)
    rope_tables.push_back(rope_table(device, rope, std::ssize(ids), false));
  NextTokenLoss objective;
  parallel::Metrics metrics(device, {objective.metrics(), AuxLoss::metrics(config)});
  const Pass pass{.objective = &objective, .metrics = &metrics};
  const MicroBatch sequences{{.ids = ids, .targets = ids}};
  batches.emplace_back(
      context, pass, sequences,
      ForwardContext::Settings{.trains = true, .recompute = options.recompute, .rope_tables = rope_tables});
  store.gradients().begin_step(2);  // The second never comes, so no gradient is reduced.

  const auto stream = [&] {
    return context.activation(context.own_tokens(tokens).size(), config.hidden_size);
  };
  // Returns the bytes for each token that are still held.
  const auto end_pass = [&](CallLog& calls) {
    calls = std::exchange(log, {});
    return static_cast<double>(device.allocator().used_bytes(Purpose::activations)) /
           static_cast<double>(tokens);
  };
  for (parallel::Layer* layer : layers) {
    LayerTrace& trace = traces[layer->unit()];
    parallel::Stage stage(store, {layer}, options.recompute == Recompute::full);
    parallel::Stage::Record record;
    parallel::WgradQueue queue(options.pipeline.splits_backward());
    SideChannels& side = batches.front().side = {};
    if (layer->unit() > LayerTraces::kHead) {
      const BlockBoundary boundary(context, config, examples[layer->unit() - LayerTraces::kHead - 1]);
      const std::vector<Tensor> parts = boundary.parts_of(boundary.allocate(tokens), tokens);
      for (size_t i = 1; i < parts.size(); ++i) side.values[boundary.crossings()[i - 1].channel] = parts[i];
    }
    stage.forward(0, stream(), &record);
    const double after_forward = end_pass(trace.forward);
    stage.backward(0, std::move(record), stream(), queue);
    side.gradients.clear();
    const double after_backward = end_pass(trace.input_backward);
    queue.run();
    const double at_rest = end_pass(trace.weight_backward);
    trace.tokens = static_cast<double>(tokens);
    trace.size.kept_bytes = std::max(0.0, after_forward - at_rest);
    trace.size.deferred_bytes = std::max(0.0, after_backward - at_rest);
  }
  return traces;
}

// Attention's backward pass counts as twice its forward pass, without the scores that it makes again.
double useful_flops(const LayerTrace& trace, double keys) {
  double flops = 0;
  for (const CallLog* pass : {&trace.forward, &trace.input_backward}) {
    for (const auto& call : *pass) {
      const auto& kernel = std::get<TracedKernel>(call);
      const double attention = pass == &trace.forward ? (trace.input_backward.empty() ? 1 : 3) * keys : 0;
      flops += kernel.flops * (kernel.kind == TracedKernel::Kind::attention ? attention : 1);
    }
  }
  return flops / trace.tokens;
}

}  // namespace

void LayerSize::add(const LayerSize& other, double times) {
  dense += times * other.dense;
  experts += times * other.experts;
  frozen += times * other.frozen;
  frozen_bytes += times * other.frozen_bytes;
  frozen_expert_bytes += times * other.frozen_expert_bytes;
  in_fp8 += times * other.in_fp8;
  with_muon += times * other.with_muon;
  muon_flops += times * other.muon_flops;
  kept_bytes += times * other.kept_bytes;
  deferred_bytes += times * other.deferred_bytes;
}

parallel::ParameterRegistry list_parameters(const DecoderConfig& config) {
  CallLog log;
  CountingDevice device({DeviceKind::cuda});
  parallel::Mesh mesh(counting_groups(log), {}, 0);
  parallel::ParameterStore store(device, mesh, config.tuning.applied_to({}));
  const parallel::ParallelContext context{device, mesh, store, false, {}};
  ForwardContexts batches;
  const Embedding embedding(context, config, store.add_unit(0), batches);
  for (int i = 0; i < config.layers(); ++i)
    const Block block({context, config, store.add_unit(0), i}, batches);
  const LmHead head(context, config, store.add_unit(0), batches, embedding.token_table(), false);
  return static_cast<const parallel::ParameterRegistry&>(store);
}

int64_t count_parameters(const parallel::ParameterRegistry& parameters) {
  int64_t count = 0;
  for (parallel::ParameterId id = 0; id < parameters.parameter_count(); ++id) {
    if (parameters.spec(id).role != parallel::Role::buffer)
      count += parameters.spec(id).rows() * parameters.spec(id).cols();
  }
  return count;
}

LayerTraces::LayerTraces(const DecoderConfig& config) : sample_(config) {
  // By unit: whether it has a backward pass, and the size of each parameter, negated if that is frozen.
  std::vector<std::vector<int64_t>> tunings(config.layers() + 2);
  if (config.tuning.freezes_any()) {
    const parallel::ParameterRegistry all = list_parameters(config);
    first_trained_ = all.first_trained_unit();
    for (parallel::UnitId unit = first_trained_; unit < all.unit_count(); ++unit) tunings[unit].push_back(0);
    for (parallel::ParameterId id = 0; id < all.parameter_count(); ++id)
      tunings[all.entry(id).units.front()].push_back((all.spec(id).frozen ? -1 : 1) *
                                                     all.local_shape(id).size());
  }
  std::vector<std::pair<BlockSpec, std::vector<int64_t>>> distinct;
  for (int block = 0; block < config.layers(); ++block) {
    std::pair traits{config.blocks[block], tunings[1 + block]};
    traits.first.attention.scale = 1;  // GPT-2's may differ by layer, at no cost.
    const auto index = std::ranges::find(distinct, traits) - distinct.begin();
    kinds_.push_back(kHead + 1 + static_cast<int>(index));
    if (index < std::ssize(distinct)) continue;
    distinct.push_back(std::move(traits));
    examples_.push_back(block);
    // A trace is shorter than a sequence, so a window counts only through `mean_keys`.
    sliding_windows_.push_back(std::exchange(sample_.blocks[block].attention.sliding_window, 0));
  }
}

double LayerTraces::most_keys(int kind, int64_t seq_len) const {
  return static_cast<double>(sliding_windows_[kind] > 0 ? std::min(sliding_windows_[kind], seq_len)
                                                        : seq_len);
}

// A query's own key counts as half, so that causal attention is half of all pairs.
double LayerTraces::mean_keys(int kind, int64_t seq_len) const {
  const double most = most_keys(kind, seq_len);
  return most * (1 - most / (2 * static_cast<double>(seq_len)));
}

const std::vector<LayerTrace>& LayerTraces::on(const parallel::MeshShape& mesh, const DecoderOptions& options,
                                               const parallel::StoreOptions& store) {
  std::vector<LayerTrace>& traces = traces_[{
      {mesh.tp, mesh.cp, mesh.inner_ring, mesh.ep, mesh.ulysses},
      options.plan.qkv,
      options.plan.mlp_up,
      options.recompute,
      store.compute_type,
      {options.sequence_parallel, options.pipeline.splits_backward(), store.overlap, store.fp8, store.muon}}];
  if (!traces.empty()) return traces;
  const auto trace = [&](int64_t tokens) {
    return trace_layers(sample_, examples_, first_trained_,
                        {.dp = mesh.ep,
                         .tp = mesh.tp,
                         .cp = mesh.cp,
                         .inner_ring = mesh.inner_ring,
                         .ep = mesh.ep,
                         .ulysses = mesh.ulysses},
                        options, store, tokens);
  };
  traces = trace(kTracedTokens);
  if (!store.fp8 || sample_.experts() == 0) return traces;
  // Transposed copies pad each expert's tokens. That does not grow with them, so only the growth counts.
  const std::vector<LayerTrace> doubled = trace(2 * static_cast<int64_t>(traces.front().tokens));
  for (size_t kind = 0; kind < traces.size(); ++kind) {
    for (double LayerSize::* bytes : {&LayerSize::kept_bytes, &LayerSize::deferred_bytes})
      traces[kind].size.*bytes = std::max(0.0, 2 * (doubled[kind].size.*bytes) - traces[kind].size.*bytes);
  }
  return traces;
}

ModelFlops LayerTraces::flops_per_token(int64_t seq_len) {
  std::vector<double> by_kind;
  for (const LayerTrace& trace : on())
    by_kind.push_back(useful_flops(trace, mean_keys(static_cast<int>(by_kind.size()), seq_len)));
  ModelFlops flops{.head = by_kind[kHead]};
  for (const int kind : kinds_) flops.blocks += by_kind[kind];
  return flops;
}

}  // namespace weft::model
