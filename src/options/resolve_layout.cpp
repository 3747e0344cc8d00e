#include "options/resolve_layout.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "core/hopper_plan.hpp"
#include "model/stage_layers.hpp"

namespace weft::options {
namespace {

// The largest for which every inner ring lies within a node.
int natural_inner_ring(const parallel::MeshShape& shape, const std::vector<int>& nodes) {
  int inner = shape.ring();
  for (int rank = shape.tp; rank < shape.ranks(); ++rank) {
    if (nodes[rank] != nodes[rank - shape.tp])
      inner = std::gcd(inner, parallel::place_of(rank, shape).cp / shape.ulysses);
  }
  return inner;
}

parallel::MeshShape plan_mesh(const Options::Parallel& parallel, const std::vector<int>& nodes, bool exact) {
  const auto ranks = static_cast<int>(nodes.size());
  // Each axis takes its factor from the ranks that the earlier ones have left.
  int left = ranks;
  std::string taken;
  const auto take = [&](std::string_view axis, int64_t size) {
    if (left % size != 0) {
      refuse(
          "parallel.{} is {}, which does not divide the {} rank{}{}; use {}, or launch a multiple of {} "
          "ranks",
          axis, size, left, left == 1 ? "" : "s", taken.empty() ? "" : " left after" + taken,
          list_divisors(left), ranks / left * size);
    }
    if (size > 1) taken += fmt::format(" {}={}", axis, size);
    left /= static_cast<int>(size);
    return static_cast<int>(size);
  };
  parallel::MeshShape shape{
      .tp = take("tp", parallel.tp), .cp = take("sp", parallel.cp), .pp = take("pp", parallel.pp)};
  shape.dp = left;
  if (shape.cp % parallel.ulysses != 0) {
    refuse("parallel.ulysses is {}, which does not divide parallel.sp={}; use {}, or raise parallel.sp",
           parallel.ulysses, shape.cp, list_divisors(shape.cp));
  }
  shape.ulysses = static_cast<int>(parallel.ulysses);
  // The inner ring sets the order of attention's sums, which in an exact run must not follow the nodes.
  shape.inner_ring = parallel.inner_ring > 0 ? static_cast<int>(parallel.inner_ring)
                     : exact                 ? shape.ring()
                                             : natural_inner_ring(shape, nodes);
  if (shape.ring() % shape.inner_ring != 0) {
    refuse("parallel.inner_ring is {}, which does not divide parallel.sp={}{}; use {}", shape.inner_ring,
           shape.cp, shape.ulysses > 1 ? fmt::format(" over parallel.ulysses={}", shape.ulysses) : "",
           list_divisors(shape.ring()));
  }
  shape.zero_size = parallel.zero_size > 0 ? static_cast<int>(parallel.zero_size) : shape.replicas();
  if (shape.replicas() % shape.zero_size != 0) {
    refuse("parallel.zero_size is {}, which does not divide the {} of each weight; use {}", shape.zero_size,
           count_of(shape.replicas(), "replica"), list_divisors(shape.replicas()));
  }
  if (parallel.dp != 0 && parallel.dp != shape.dp) {
    refuse("parallel.dp is {}, but {} {} {}; leave it out, or launch {}", parallel.dp,
           count_of(ranks, "rank"), ranks == 1 ? "gives" : "give", shape.dp,
           count_of(parallel.dp * (ranks / shape.dp), "rank"));
  }
  return shape;
}

int plan_expert_split(int64_t ep, const model::DecoderConfig& model, int dp) {
  const int experts = model.experts();
  if (experts == 0 && ep > 1)
    refuse("parallel.ep is {}, but a {} model has no experts; use 1", ep, model.family);
  if (dp % ep != 0 || experts % ep != 0) {
    refuse("parallel.ep is {}, but it must divide both the {} and the {}; use {}", ep,
           count_of(dp, "data rank"), count_of(experts, "expert"), list_divisors(std::gcd(dp, experts)));
  }
  return static_cast<int>(ep);
}

void plan_tensor_split(const Options::Parallel& parallel, const model::DecoderConfig& model, int ranks,
                       model::DecoderOptions& decoder) {
  if (parallel.tp == 1) return;
  decoder.plan = parallel::tensor_plan_named(parallel.tp_plan);
  decoder.sequence_parallel = parallel.tp_mode == "reduce_scatter";
  if (decoder.sequence_parallel && !decoder.plan.splits_heads()) {
    refuse(
        "parallel.tp_plan=\"{}\" needs every token on every tensor rank; use parallel.tp_mode=all_reduce, or "
        "the megatron plan",
        parallel.tp_plan);
  }
  const int heads = model.head_divisor();
  if (decoder.plan.splits_heads() && heads % parallel.tp != 0) {
    refuse("parallel.tp is {}, which does not divide the model's {}; use {} (on {}, {})", parallel.tp,
           count_of(heads, std::ranges::any_of(
                               model.blocks,
                               [](const model::BlockSpec& block) { return block.delta_net.has_value(); })
                               ? "attention and delta net key head"
                               : "attention head"),
           list_divisors(heads), count_of(ranks, "rank"), list_divisors(std::gcd(heads, ranks)));
  }
}

void check_ulysses(const engine::Layout& layout, const model::DecoderConfig& model) {
  const parallel::MeshShape& mesh = layout.mesh;
  const int heads = model.attention_head_divisor() / (layout.decoder.plan.splits_heads() ? mesh.tp : 1);
  if (heads % mesh.ulysses == 0) return;
  refuse("parallel.ulysses is {}, which does not divide the {}{}; use {}", mesh.ulysses,
         count_of(heads, "query head"), mesh.tp > 1 ? " of a tensor rank" : "",
         list_divisors(std::gcd(heads, mesh.cp)));
}

parallel::PipelineShape plan_pipeline(const Options::Parallel& parallel, int layers, int ranks) {
  using enum parallel::Schedule;
  const auto schedule = named<parallel::Schedule>(
      parallel.schedule, {{"1f1b", one_f_one_b}, {"afab", afab}, {"zb1p", zb1p}, {"zbv", zbv}});
  parallel::PipelineShape shape{schedule, static_cast<int>(parallel.pp), static_cast<int>(parallel.chunks)};
  const bool v_shape = schedule == zbv;
  if (shape.chunks == 0) shape.chunks = v_shape ? 2 : 1;
  if (v_shape && shape.chunks != 2)
    refuse("parallel.chunks is {}, but zbv always has 2; leave it out", shape.chunks);
  if (parallel.pp * shape.chunks <= layers) return shape;

  std::vector<std::string> sizes;
  for (int pp = 1; pp * shape.chunks <= layers; ++pp) {
    if (ranks % pp == 0) sizes.push_back(std::to_string(pp));
  }
  std::vector<std::string> cures;
  if (!sizes.empty()) cures.push_back("parallel.pp of " + list_choices(sizes));
  if (shape.ranks <= layers) {
    cures.push_back(v_shape ? "another parallel.schedule"
                            : fmt::format("parallel.chunks of at most {}", layers / shape.ranks));
  }
  if (cures.empty()) cures.push_back("at most " + count_of(layers, "stage"));
  refuse("parallel.pp={} with {} makes {} stages, but the model has only {}; use {}", shape.ranks,
         count_of(shape.chunks, "chunk"), parallel.pp * shape.chunks, count_of(layers, "layer"),
         list_choices(cures));
}

std::vector<int> plan_stage_layers(const Options& options, model::LayerTraces& traces,
                                   const parallel::PipelineShape& shape) {
  const std::vector<int64_t>& given = options.parallel.stage_layers;
  if (given.empty()) return balance_stages(traces, options.data.seq_len, shape);
  if (std::ssize(given) != shape.stages() || std::reduce(given.begin(), given.end()) != traces.blocks()) {
    refuse("parallel.stage_layers is {}, but it must share {} among {}, as {} does", given,
           count_of(traces.blocks(), "layer"), count_of(shape.stages(), "stage"),
           model::balance_stages(traces, options.data.seq_len, shape));
  }
  return {given.begin(), given.end()};
}

int64_t plan_micro_batch(const Options& options, const model::DecoderConfig& model,
                         const parallel::MeshShape& mesh, const DeviceHints& hints) {
  const int64_t seq_len = options.data.seq_len * (options.train.objective == "dpo" ? 2 : 1);
  int64_t sequences = options.train.micro_batch;
  if (sequences == 0) {
    sequences = hints.micro_batch_tokens * mesh.cp / seq_len;
    // Four micro-batches for each pipeline rank keep the bubble of 1F1B below a quarter. An exact run keeps
    // its size on every layout, so that must leave work for several ranks.
    constexpr int64_t kExactMicroBatches = 8;
    if (options.train.exact || mesh.pp > 1) {
      const int64_t wanted = options.train.exact ? kExactMicroBatches : int64_t{4} * mesh.pp * mesh.dp;
      sequences = std::min(sequences, options.train.global_batch / wanted);
    }
    sequences = std::max<int64_t>(1, sequences);
  }
  if (options.train.global_batch > 0)
    sequences = std::min(sequences, ceil_div(options.train.global_batch, options.train.exact ? 1 : mesh.dp));
  // Rows are numbered in 32 bits, and a router counts its tokens in fp32.
  const int64_t most_tokens =
      model.experts() > 0 ? std::min(1 << 24, INT32_MAX / model.moe()->top_k) : INT32_MAX;
  if (sequences > most_tokens / seq_len) {
    refuse(
        "train.micro_batch={} and data.seq_len={} make more than the {} tokens that one pass can take; lower "
        "one of them",
        sequences, options.data.seq_len, format_count(most_tokens));
  }
  return sequences;
}

}  // namespace

Precision parse_precision(std::string_view name) {
  for (const Precision precision :
       {Precision{DType::fp32}, {DType::bf16}, {DType::fp16}, {DType::bf16, true}}) {
    if (name == name_of(precision)) return precision;
  }
  refuse("\"{}\" is not a precision; use fp32, bf16, fp16 or fp8", name);
}

void note_emulated_fp8(Precision precision, const DeviceModel& device, std::string_view name) {
  if (!precision.fp8 || device.architecture == hopper::kArchitecture) return;
  log_line(
      fmt::format("note: weft has FP8 kernels only for Hopper. On {} it emulates their roundings, which is "
                  "slower than bf16",
                  name));
}

void check_precision(Precision precision, const DeviceModel& device, std::string_view card) {
  if (!precision.fp8 || device.has_fp8()) return;
  refuse("the precision is fp8, but the {} is sm_{}, and tensor cores have FP8 only from sm_{} on; use bf16",
         card, device.architecture, kFirstFp8Architecture);
}

engine::Layout plan_layout(const Options& options, const model::DecoderConfig& model,
                           const std::vector<int>& nodes, const DeviceHints& hints,
                           model::LayerTraces* traces) {
  if (options.data.seq_len == 0)
    refuse("data.seq_len is missing; give the tokens in one sequence, such as 1024");
  if (model.learned_positions() && options.data.seq_len > model.max_positions) {
    refuse("data.seq_len is {0}, but the model has only {1} positions (n_positions); use at most {1}",
           options.data.seq_len, model.max_positions);
  }
  engine::Layout layout;
  layout.mesh = plan_mesh(options.parallel, nodes, options.train.exact);
  const int ranks = layout.mesh.ranks();
  layout.mesh.ep = plan_expert_split(options.parallel.ep, model, layout.mesh.dp);
  layout.micro_batch = plan_micro_batch(options, model, layout.mesh, hints);
  const Precision precision = parse_precision(options.train.precision);
  layout.store = {.compute_type = precision.compute_type,
                  .fp8 = precision.fp8,
                  .zero = static_cast<int>(options.parallel.zero),
                  .bucket_bytes = static_cast<int64_t>(std::ceil(options.parallel.bucket_mb * (1 << 20))),
                  .overlap = options.parallel.overlap,
                  .muon = options.optimizer.kind == "muon",
                  .offload = options.optimizer.offload,
                  .exact = options.train.exact};
  using enum model::Recompute;
  layout.decoder = {.seq_len = options.data.seq_len,
                    .recompute = named<model::Recompute>(
                        options.train.recompute, {{"none", none}, {"selective", selective}, {"full", full}})};
  layout.decoder.takes_pairs = options.train.objective == "dpo";
  plan_tensor_split(options.parallel, model, ranks, layout.decoder);
  check_ulysses(layout, model);
  layout.decoder.pipeline =
      plan_pipeline(options.parallel, model.layers(), ranks / layout.mesh.tp / layout.mesh.cp);
  std::optional<model::LayerTraces> own_traces;
  if (traces == nullptr) traces = &own_traces.emplace(model);
  layout.decoder.stage_layers = plan_stage_layers(options, *traces, layout.decoder.pipeline);
  layout.traces = options.monitor.trace;
  return layout;
}

void warn_of_long_sequences(int64_t seq_len, const model::DecoderConfig& model) {
  if (model.learned_positions() || seq_len <= model.max_positions ||
      std::ranges::any_of(model.ropes, [&](const auto& rope) {
        return static_cast<double>(seq_len) <= rope.stretched_positions;
      }))
    return;
  log_line(
      fmt::format("warning: data.seq_len is {0}, beyond the model's max_position_embeddings of {1}, where "
                  "servers will cut it off. Use at most {1}, or extend the context with "
                  "model.override.max_position_embeddings={0} "
                  "and, for trained weights, a larger model.override.rope_theta",
                  seq_len, model.max_positions));
}

}  // namespace weft::options
