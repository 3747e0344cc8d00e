#include "train/layout.hpp"

#include <algorithm>
#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"

namespace weft {
namespace {

MeshShape plan_mesh(const Options::Parallel& parallel, int ranks) {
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
  MeshShape shape{.tp = take("tp", parallel.tp)};
  shape.dp = left;
  shape.zero_size = parallel.zero_size > 0 ? static_cast<int>(parallel.zero_size) : shape.replicas();
  if (shape.replicas() % shape.zero_size != 0) {
    refuse("parallel.zero_size is {}, which does not divide the {} replicas of each weight; use {}",
           shape.zero_size, shape.replicas(), list_divisors(shape.replicas()));
  }
  if (parallel.dp != 0 && parallel.dp != shape.dp) {
    refuse("parallel.dp is {}, but {} ranks give {}; leave it out, or launch {} ranks", parallel.dp, ranks,
           shape.dp, parallel.dp * (ranks / shape.dp));
  }
  return shape;
}

void plan_tensor_split(const Options::Parallel& parallel, const DecoderConfig& model, int ranks,
                       DecoderOptions& decoder) {
  if (parallel.tp == 1) return;
  decoder.plan = tensor_plan_named(parallel.tp_plan);
  decoder.splits_tokens = parallel.tp_mode == "reduce_scatter";
  if (decoder.splits_tokens && !decoder.plan.splits_heads()) {
    refuse(
        "parallel.tp_plan=\"{}\" needs every token on every tensor rank; use parallel.tp_mode=all_reduce, or "
        "the "
        "megatron plan",
        parallel.tp_plan);
  }
  if (decoder.plan.splits_heads() && model.heads % parallel.tp != 0) {
    refuse(
        "parallel.tp is {}, which does not divide the model's {} attention heads; use {} (on {} ranks, {})",
        parallel.tp, model.heads, list_divisors(model.heads), ranks,
        list_divisors(std::gcd(model.heads, ranks)));
  }
}

int64_t plan_micro_batch(const Options& options, const MeshShape& mesh, const DeviceHints& hints) {
  const int64_t seq_len = options.data.seq_len;
  int64_t windows = options.train.micro_batch;
  if (windows == 0) windows = std::max<int64_t>(1, hints.micro_batch_tokens / seq_len);
  if (options.train.global_batch > 0)
    windows = std::min(windows, ceil_div(options.train.global_batch, mesh.dp));
  if (windows > INT32_MAX / seq_len) {
    refuse("train.micro_batch is {}, which makes more than 2^31 tokens in one pass; use at most {}", windows,
           INT32_MAX / seq_len);
  }
  return windows;
}

Recompute parse_recompute(std::string_view name) {
  if (name == "full") return Recompute::full;
  return name == "selective" ? Recompute::selective : Recompute::none;
}

}  // namespace

DType parse_precision(std::string_view name) {
  for (const DType dtype : {DType::fp32, DType::bf16, DType::fp16}) {
    if (name == name_of(dtype)) return dtype;
  }
  refuse("\"{}\" is not a precision; use fp32, bf16 or fp16", name);
}

Layout plan_layout(const Options& options, const DecoderConfig& model, int ranks, const DeviceHints& hints) {
  if (options.data.seq_len == 0)
    refuse("data.seq_len is missing; give the tokens in one window, such as 1024");
  if (model.learned_positions() && options.data.seq_len > model.max_positions) {
    refuse("data.seq_len is {0}, but the model has only {1} positions (n_positions); use at most {1}",
           options.data.seq_len, model.max_positions);
  }
  Layout layout;
  layout.mesh = plan_mesh(options.parallel, ranks);
  layout.micro_batch = plan_micro_batch(options, layout.mesh, hints);
  layout.store = {.compute_type = parse_precision(options.train.precision),
                  .zero = static_cast<int>(options.parallel.zero),
                  .bucket_bytes = static_cast<int64_t>(options.parallel.bucket_mb * (1 << 20)),
                  .overlap = options.parallel.overlap};
  layout.decoder = {.seq_len = options.data.seq_len, .recompute = parse_recompute(options.train.recompute)};
  plan_tensor_split(options.parallel, model, ranks, layout.decoder);
  return layout;
}

std::string describe(const Layout& layout) {
  const MeshShape& mesh = layout.mesh;
  std::string text = fmt::format("dp={}", mesh.dp);
  for (const auto& [axis, size] : {std::pair{"tp", mesh.tp}, {"sp", mesh.sp}, {"pp", mesh.pp}}) {
    if (size > 1) text += fmt::format(" {}={}", axis, size);
  }
  return layout.store.zero > 0 ? text + fmt::format(" zero={} over {}", layout.store.zero, mesh.zero_size)
                               : text;
}

}  // namespace weft
