// Times the kernels that a step spends its time in, called as the model calls them.
#include <fmt/core.h>

#include <cmath>
#include <numeric>

#include "core/fp8.hpp"
#include "tools/bench/bench.hpp"

namespace weft::tools {
namespace {

struct LinearShape {
  int64_t tokens, inputs, outputs;
};

struct AttentionShape {
  int64_t sequences, length, heads, kv_heads, head_dim;
};

struct Shapes {
  std::vector<LinearShape> linears;
  std::vector<AttentionShape> attentions;
  // The rest are bound by memory, and are too large for a cache.
  int64_t norm_tokens, norm_width;
  int64_t loss_tokens, vocabulary;
  int64_t parameters;
};

// The layers of GPT-2 124M, and on a GPU those of Llama 3 8B too.
Shapes shapes_for(BenchScale scale) {
  if (scale == BenchScale::small) return {{{128, 64, 128}}, {{1, 128, 2, 1, 64}}, 32, 256, 8, 1000, 8192};
  if (scale == BenchScale::cpu) {
    return {.linears = {{1024, 768, 768}, {1024, 768, 3072}, {1024, 3072, 768}},
            .attentions = {{1, 1024, 12, 12, 64}, {1, 2048, 4, 1, 128}},
            .norm_tokens = 32768,
            .norm_width = 768,
            .loss_tokens = 512,
            .vocabulary = 50257,
            .parameters = int64_t{1} << 24};
  }
  return {.linears = {{16384, 768, 2304},
                      {16384, 768, 3072},
                      {16384, 3072, 768},
                      {8192, 4096, 4096},
                      {8192, 4096, 14336},
                      {8192, 14336, 4096},
                      {8192, 768, 50257}},
          .attentions = {{16, 1024, 12, 12, 64}, {4, 2048, 32, 8, 128}, {1, 8192, 32, 8, 128}},
          .norm_tokens = 16384,
          .norm_width = 4096,
          .loss_tokens = 2048,
          .vocabulary = 128256,
          .parameters = int64_t{1} << 26};
}

class KernelBench {
 public:
  KernelBench(Device& device, Device* cublas, DType dtype, BenchScale scale)
      : device_(device), cublas_(cublas), dtype_(dtype), scale_(scale) {}

  const std::vector<KernelTiming>& timings() const { return timings_; }

  void linear(const LinearShape& shape) {
    const Tensor x = random(dtype_, shape.tokens, shape.inputs);
    const Tensor weight = random(dtype_, shape.outputs, shape.inputs);
    // As the head pads the rows of its logits.
    const auto padded = [&] {
      return random(dtype_, shape.tokens, round_up(shape.outputs, 16)).slice_cols({0, shape.outputs});
    };
    const Tensor dy = padded();
    const Tensor dweight = device_.zeros(DType::fp32, shape.outputs, shape.inputs);
    gemm("linear forward", {.a = x, .b = weight, .c = padded(), .transpose_b = true});
    gemm("linear input gradient", {.a = dy, .b = weight, .c = device_.allocate_like(x)});
    gemm("linear weight gradient", {.a = dy, .b = x, .c = dweight, .transpose_a = true, .addend = dweight});
  }

  void fp8_linear(const LinearShape& shape) {
    if (shape.outputs % kFp8Unit != 0) return;  // A head stays in bf16.
    const auto quantized = [&](int64_t rows, int64_t cols) {
      Quantize call = with_outputs(device_, {.x = random(dtype_, rows, cols)}, true, true);
      device_.quantize(call);
      return call;
    };
    const Quantize x = quantized(shape.tokens, shape.inputs), dy = quantized(shape.tokens, shape.outputs);
    const Quantize weight = quantized(shape.outputs, shape.inputs);
    const auto multiply = [&](const char* name, const Fp8Matrix& a, const Fp8Matrix& b, DType result) {
      const Tensor c = device_.zeros(result, a.values.rows, b.values.rows);
      const ScaledMatmul call{{.a = a.values,
                               .b = b.values,
                               .c = c,
                               .transpose_b = true,
                               .addend = result == DType::fp32 ? c : Tensor{}},
                              a.scales,
                              b.scales};
      race(name, call.gemm, [&](Device& device) { device.scaled_matmul(call); });
    };
    multiply("FP8 forward", x.plain, weight.plain, dtype_);
    multiply("FP8 input gradient", dy.plain, weight.transposed, dtype_);
    multiply("FP8 weight gradient", dy.transposed, x.transposed, DType::fp32);
    time("quantize", fmt::format("{}x{}", shape.tokens, shape.outputs), &Device::quantize, dy);
  }

  void attention(const AttentionShape& shape) {
    const auto [sequences, length, heads, kv_heads, head_dim] = shape;
    const int64_t tokens = sequences * length;
    std::vector<int32_t> causal;
    for (int32_t token = 0; token < tokens; ++token) {
      causal.insert(causal.end(), {token - static_cast<int32_t>(token % length), token + 1});
    }
    const AttentionInputs in{.q = random(dtype_, tokens, heads * head_dim),
                             .k = random(dtype_, tokens, kv_heads * head_dim),
                             .v = random(dtype_, tokens, kv_heads * head_dim),
                             .visible = device_.indices(causal, 2),
                             .head_dim = static_cast<int>(head_dim),
                             .group = static_cast<int>(heads / kv_heads),
                             .scale = 1 / std::sqrt(static_cast<float>(head_dim))};
    const Attention forward{
        .in = in, .out = device_.allocate_like(in.q), .lse = device_.allocate(DType::fp32, tokens, heads)};
    const AttentionBackward backward{.in = in,
                                     .dout = random(dtype_, tokens, in.q.cols),
                                     .lse = forward.lse,
                                     .delta = device_.allocate_like(forward.lse),
                                     .dq = device_.allocate_like(in.q),
                                     .dk = device_.allocate_like(in.k),
                                     .dv = device_.allocate_like(in.v)};

    // The unmasked half, as FlashAttention's papers count.
    const double keys = static_cast<double>(length) / 2;
    const std::string text =
        fmt::format("{}x{} causal, {}/{} heads of {}", sequences, length, heads, kv_heads, head_dim);
    time({"attention forward", text, {length}, forward.flops(keys)}, [&] { device_.attention(forward); });
    time({"attention backward", text, {length}, backward.flops(keys)}, [&] {
      device_.attention_delta({forward.out, backward.dout, backward.delta});
      device_.attention_backward(backward);
    });
  }

  void norm(int64_t tokens, int64_t width) {
    const Tensor x = random(dtype_, tokens, width);
    const Norm forward{.x = x,
                       .weight = random(dtype_, 1, width),
                       .y = device_.allocate_like(x),
                       .rstd = device_.allocate(DType::fp32, tokens, 1),
                       .epsilon = 1e-5F};
    const NormBackward backward{.x = x,
                                .weight = forward.weight,
                                .rstd = forward.rstd,
                                .dy = forward.y,
                                .dx = device_.allocate_like(x),
                                .dweight = device_.zeros(DType::fp32, 1, width)};
    const std::string text = fmt::format("{}x{}", tokens, width);
    // A plain copy is a yardstick where no peak is known.
    time({.kernel = "copy", .shape = text, .bytes = static_cast<double>(bytes_in(x, forward.y))},
         [&] { device_.copy(x, forward.y); });
    time("RMSNorm forward", text, &Device::norm, forward);
    time("RMSNorm backward", text, &Device::norm_backward, backward);
  }

  // The other passes over a block's activations, with heads of 128 or as wide as the row.
  void rows(int64_t tokens, int64_t width) {
    const int64_t head_dim = width % 128 == 0 ? 128 : width;
    const Tensor x = random(dtype_, tokens, width), y = device_.allocate_like(x);
    const Tensor sums = device_.zeros(DType::fp32, 1, width);
    const std::string text = fmt::format("{}x{}", tokens, width);
    Norm heads{.x = x,
               .weight = random(dtype_, 1, head_dim),
               .y = y,
               .rstd = device_.allocate(DType::fp32, tokens, width / head_dim),
               .epsilon = 1e-5F};
    NormBackward heads_backward{.x = x,
                                .weight = heads.weight,
                                .rstd = heads.rstd,
                                .dy = y,
                                .dx = y,
                                .dweight = sums.slice_cols({0, head_dim})};
    time("head norm forward", text, &Device::norm, heads);
    time("head norm backward", text, &Device::norm_backward, heads_backward);

    std::vector<int32_t> counting(tokens);
    std::iota(counting.begin(), counting.end(), 0);
    const Tensor distinct = device_.indices(counting), same = device_.zeros(DType::i32, tokens, 1);
    const Rope rope{.x = y, .table = random(DType::fp32, tokens, head_dim), .positions = distinct};
    time("RoPE", text, &Device::rope, rope);
    heads.rope = heads_backward.rope = rope;
    time("head norm + RoPE", text, &Device::norm, heads);
    time("head norm + RoPE backward", text, &Device::norm_backward, heads_backward);

    const Tensor gated = y.slice_cols({0, width / 2});
    time("SwiGLU forward", text, &Device::activate, {Activation::silu, x, gated});
    time("SwiGLU backward", text, &Device::activate_backward, {Activation::silu, x, gated, x});
    time("bias gradient", text, &Device::add_column_sums, {x, sums});

    const Tensor dtable = device_.zeros(DType::fp32, tokens, width);
    time("embedding backward", text + ", distinct ids", &Device::lookup_backward,
         {.dy = x, .ids = distinct, .order = distinct, .dtable = dtable});
    time(
        {.kernel = "embedding backward", .shape = text + ", one id", .bytes = static_cast<double>(x.bytes())},
        [&] { device_.lookup_backward({.dy = x, .ids = same, .order = distinct, .dtable = dtable}); });
  }

  void loss(int64_t tokens, int64_t vocabulary) {
    const CrossEntropy call{.logits = random(dtype_, tokens, vocabulary),
                            .targets = device_.indices(std::vector<int32_t>(tokens, 1)),
                            .loss = device_.zeros(DType::fp64, 1, 1),
                            .dlogits = device_.allocate(dtype_, tokens, vocabulary)};
    time("cross entropy", fmt::format("{}x{}", tokens, vocabulary), &Device::cross_entropy, call);
  }

  void adamw(int64_t count) {
    const AdamW call{
        .slices = {{.master = random(DType::fp32, 1, count),
                    .exp_avg = device_.zeros(DType::fp32, 1, count),
                    .exp_avg_sq = device_.zeros(DType::fp32, 1, count),
                    .gradient = random(DType::fp32, 1, count),
                    .rounded = dtype_ == DType::fp32 ? Tensor{} : device_.allocate(dtype_, 1, count),
                    .weight_decay = 0.1}},
        .factor = device_.allocate(DType::fp32, 1, 1),
        .lr = 1e-4,
        .beta1 = 0.9,
        .beta2 = 0.95,
        .epsilon = 1e-8};
    const float one = 1;
    device_.upload(&one, call.factor);
    time("AdamW", std::to_string(count), &Device::adamw, call);
  }

 private:
  // Zeros would flatter a GPU, which draws less power on them and so keeps a higher clock.
  Tensor random(DType dtype, int64_t rows, int64_t cols) {
    Tensor wide = device_.allocate(DType::fp32, rows, cols);
    device_.fill_normal({.x = wide, .key = ++draws_});
    if (dtype == DType::fp32) return wide;
    Tensor rounded = device_.allocate(dtype, rows, cols);
    device_.copy(wide, rounded);
    return rounded;
  }

  void time(KernelTiming timing, const std::function<void()>& call) {
    timing.seconds = time_in_turns({{device_, call}}, *alone_, scale_).front();
    timings_.push_back(std::move(timing));
  }

  template <class Op>
  void time(const char* name, const std::string& shape, void (Device::*kernel)(const Op&),
            const std::type_identity_t<Op>& call) {
    time({.kernel = name, .shape = shape, .bytes = static_cast<double>(call.bytes())},
         [&] { (device_.*kernel)(call); });
  }

  void gemm(const char* name, const Matmul& call) {
    race(name, call, [&](Device& device) { device.matmul(call); });
  }

  void race(const char* name, const Matmul& call, const std::function<void(Device&)>& multiply) {
    std::vector<Contender> contenders{{device_, [&] { multiply(device_); }}};
    // Each turn ends with a wait, so the two devices' streams never touch the operands at once.
    if (cublas_ != nullptr) contenders.push_back({*cublas_, [&] { multiply(*cublas_); }});
    const std::vector<double> seconds = time_in_turns(contenders, *alone_, scale_);
    timings_.push_back({.kernel = name,
                        .shape = fmt::format("m={} n={} k={}", call.c.rows, call.c.cols, call.depth()),
                        .sizes = {call.c.rows, call.c.cols, call.depth()},
                        .flops = call.flops(),
                        .seconds = seconds.front(),
                        .cublas_seconds = cublas_ != nullptr ? seconds.back() : 0});
  }

  Device& device_;
  Device* cublas_;
  DType dtype_;
  BenchScale scale_;
  std::unique_ptr<job::Job> alone_ = job::make_solo_job();
  uint64_t draws_ = 0;
  std::vector<KernelTiming> timings_;
};

}  // namespace

std::vector<KernelTiming> time_kernels(Device& device, Device* cublas, Precision precision,
                                       BenchScale scale) {
  const Shapes shapes = shapes_for(scale);
  KernelBench bench(device, cublas, precision.compute_type, scale);
  for (const LinearShape& shape : shapes.linears) {
    bench.linear(shape);
    if (precision.fp8) bench.fp8_linear(shape);
  }
  for (const AttentionShape& shape : shapes.attentions) bench.attention(shape);
  bench.norm(shapes.norm_tokens, shapes.norm_width);
  bench.rows(shapes.norm_tokens, shapes.norm_width);
  bench.loss(shapes.loss_tokens, shapes.vocabulary);
  bench.adamw(shapes.parameters);
  return bench.timings();
}

}  // namespace weft::tools
