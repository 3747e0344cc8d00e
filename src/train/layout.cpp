#include "train/layout.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace weft {
namespace {

MeshShape plan_mesh(const Options::Parallel& parallel, int ranks) {
  const MeshShape shape{.dp = ranks};
  if (parallel.dp != 0 && parallel.dp != shape.dp) {
    refuse("parallel.dp is {}, but {} ranks give {}; leave it out, or launch {} ranks", parallel.dp, ranks,
           shape.dp, parallel.dp * (ranks / shape.dp));
  }
  return shape;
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
                  .bucket_bytes = static_cast<int64_t>(options.parallel.bucket_mb * (1 << 20)),
                  .overlap = options.parallel.overlap};
  layout.decoder = {.seq_len = options.data.seq_len, .recompute = parse_recompute(options.train.recompute)};
  return layout;
}

std::string describe(const Layout& layout) { return fmt::format("dp={}", layout.mesh.dp); }

}  // namespace weft
