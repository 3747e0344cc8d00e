// The trial of Hopper's kernels at the start of a run. Each case is as small as it can be while a block still
// takes several tiles and goes round its pipeline more than once, since that is where a miscompiled loop
// fails.
#include <fmt/core.h>

#include <cmath>
#include <functional>

#include "core/fp8.hpp"
#include "cuda/gpu.hpp"

namespace weft {
namespace {

// Two right kernels differ by about a rounding: under 0.4% in bf16.
constexpr double kLargestDifference = 0.02;
constexpr int kTrialMultiprocessors = 4;

// Makes its own operands, calls a kernel, and returns the results.
using SelfTestCase = std::function<std::vector<Tensor>(Device&)>;

Tensor random_matrix(Device& device, DType dtype, int64_t rows, int64_t cols, uint64_t key,
                     float init_std = 1) {
  Tensor wide = device.allocate(DType::fp32, rows, cols);
  device.fill_normal({.x = wide, .key = key, .init_std = init_std});
  if (dtype == DType::fp32) return wide;
  Tensor rounded = device.allocate(dtype, rows, cols);
  device.copy(wide, rounded);
  return rounded;
}

std::vector<float> values_of(Device& device, const Tensor& x) {
  const Tensor wide = device.allocate(DType::fp32, x.rows, x.cols);
  device.copy(x, wide);
  std::vector<float> values(x.size());
  device.download(wide, values.data());
  return values;
}

// ‖found − expected‖ / ‖expected‖, of the worst result. It is NaN if either has one.
double difference_in(const SelfTestCase& run, Device& tried, Device& trusted) {
  const std::vector<Tensor> results = run(tried), references = run(trusted);
  double worst = 0;
  for (size_t i = 0; i < results.size() && !std::isnan(worst); ++i) {
    const std::vector<float> found = values_of(tried, results[i]),
                             expected = values_of(trusted, references[i]);
    double squares = 0, differences = 0;
    for (size_t at = 0; at < found.size(); ++at) {
      const double difference = found[at] - expected[at];
      squares += double{expected[at]} * expected[at];
      differences += difference * difference;
    }
    worst = std::max(std::sqrt(differences / squares), worst);
  }
  return worst;
}

enum class GemmEnding : uint8_t { rounded, addend, fp32, activation, activation_backward };

// Gives a call that has its c the operands of that ending, and returns its result.
Tensor add_ending(Device& device, Matmul& call, GemmEnding ending, bool gated) {
  const int64_t m = call.c.rows, n = call.c.cols;
  if (ending == GemmEnding::addend || ending == GemmEnding::fp32) call.addend = call.c;
  call.activation = gated ? Activation::silu : Activation::gelu_tanh;
  if (ending == GemmEnding::activation)
    return call.activated = device.allocate(call.c.dtype, m, gated ? n / 2 : n);
  if (ending != GemmEnding::activation_backward) return call.c;
  return call.preactivation = random_matrix(device, call.c.dtype, m, gated ? 2 * n : n, 4);
}

// The plan takes the narrowest tile that holds n columns, and splits only a deep sum of one tile.
SelfTestCase gemm_case(DType dtype, int64_t n, bool transpose_a, bool transpose_b, GemmEnding ending,
                       int64_t m = 776, int64_t k = 456) {
  return [=](Device& device) {
    const auto operand = [&](int64_t rows, int64_t cols, bool transposed, uint64_t key, float init_std) {
      return random_matrix(device, dtype, transposed ? cols : rows, transposed ? rows : cols, key, init_std);
    };
    Matmul call{.a = operand(m, k, transpose_a, 1, 1),
                .b = operand(k, n, transpose_b, 2, 0.05F),
                .c = random_matrix(device, ending == GemmEnding::fp32 ? DType::fp32 : dtype, m, n, 3),
                .transpose_a = transpose_a,
                .transpose_b = transpose_b};
    const Tensor result = add_ending(device, call, ending, transpose_b == (ending == GemmEnding::activation));
    device.matmul(call);
    return std::vector{result};
  };
}

// With `grouped`, three experts of which one is idle share the tokens.
SelfTestCase fp8_gemm_case(GemmEnding ending, bool gated = false, bool grouped = false) {
  return [=](Device& device) {
    constexpr int32_t kRows = 784, kCols = 224, kDepth = 912;
    const bool is_wgrad = ending == GemmEnding::fp32;
    const std::vector<int32_t> bounds{0, 300, 300, is_wgrad ? kDepth : kRows};
    const Tensor offsets = grouped ? device.indices(bounds, 4) : Tensor{};
    const int64_t experts = grouped ? 3 : 1;
    const auto operand = [&](int64_t rows, uint64_t key, float init_std) {
      const Tensor x = random_matrix(device, DType::bf16, is_wgrad ? kDepth : rows, is_wgrad ? rows : kDepth,
                                     key, init_std);
      const Quantize call =
          with_outputs(device, {.x = x, .offsets = is_wgrad ? offsets : Tensor{}}, !is_wgrad, is_wgrad);
      device.quantize(call);
      return is_wgrad ? call.transposed : call.plain;
    };
    const Fp8Matrix a = operand(kRows, 1, 1), b = operand(is_wgrad ? kCols : experts * kCols, 2, 0.04F);
    Matmul call{.a = a.values,
                .b = b.values,
                .c = is_wgrad ? random_matrix(device, DType::fp32, experts * kRows, kCols, 3)
                              : random_matrix(device, DType::bf16, kRows, kCols, 3),
                .transpose_b = true};
    if (ending == GemmEnding::addend) call.bias = random_matrix(device, DType::bf16, 1, kCols, 5);
    const Tensor result = add_ending(device, call, ending, gated);
    device.scaled_matmul({call, a.scales, b.scales, offsets, kDepth});
    return std::vector{result};
  };
}

std::vector<SelfTestCase> fp8_gemm_cases() {
  using enum GemmEnding;
  std::vector<SelfTestCase> cases{fp8_gemm_case(rounded, false, true), fp8_gemm_case(fp32, false, true)};
  for (const GemmEnding ending : {rounded, addend, fp32, activation, activation_backward})
    cases.push_back(fp8_gemm_case(ending));
  for (const GemmEnding ending : {activation, activation_backward})
    cases.push_back(fp8_gemm_case(ending, true));
  return cases;
}

std::vector<SelfTestCase> gemm_cases(DType dtype) {
  std::vector<SelfTestCase> cases;
  for (const int64_t n : {120, 184, 240}) {
    cases.push_back(gemm_case(dtype, n, true, false, GemmEnding::fp32));
    for (const bool transpose_b : {false, true}) {
      for (const GemmEnding ending : {GemmEnding::rounded, GemmEnding::addend, GemmEnding::fp32})
        cases.push_back(gemm_case(dtype, n, false, transpose_b, ending));
    }
  }
  for (const bool transpose_b : {false, true}) {
    for (const GemmEnding ending : {GemmEnding::activation, GemmEnding::activation_backward})
      cases.push_back(gemm_case(dtype, 240, false, transpose_b, ending));
  }
  for (const GemmEnding ending : {GemmEnding::addend, GemmEnding::fp32})
    cases.push_back(gemm_case(dtype, 24, false, false, ending, 40, 4096));
  return cases;
}

// Causal, with two query heads on one key/value head.
SelfTestCase attention_case(DType dtype, int head_dim, bool backward) {
  return [=](Device& device) -> std::vector<Tensor> {
    constexpr int32_t kTokens = 450;
    std::vector<int32_t> causal;
    for (int32_t token = 0; token < kTokens; ++token) causal.insert(causal.end(), {0, token + 1});
    const AttentionInputs in{.q = random_matrix(device, dtype, kTokens, 2 * head_dim, 1),
                             .k = random_matrix(device, dtype, kTokens, head_dim, 2),
                             .v = random_matrix(device, dtype, kTokens, head_dim, 3),
                             .visible = device.indices(causal, 2),
                             .head_dim = head_dim,
                             .group = 2,
                             .scale = 1 / std::sqrt(static_cast<float>(head_dim))};
    const Tensor out = device.allocate_like(in.q), lse = device.allocate(DType::fp32, kTokens, 2);
    device.attention({.in = in, .out = out, .lse = lse});
    if (!backward) return {out, lse};
    const AttentionBackward call{.in = in,
                                 .dout = random_matrix(device, dtype, kTokens, in.q.cols, 4),
                                 .lse = lse,
                                 .delta = device.allocate_like(lse),
                                 .dq = device.allocate_like(in.q),
                                 .dk = device.allocate_like(in.k),
                                 .dv = device.allocate_like(in.v)};
    device.attention_delta({.out = out, .dout = call.dout, .delta = call.delta});
    device.attention_backward(call);
    return {call.dq, call.dk, call.dv};
  };
}

}  // namespace

std::vector<KernelFault> try_hopper_kernels(const GpuOptions& options, Precision precision) {
  const DType dtype = precision.compute_type;
  if (dtype == DType::fp32) return {};
  GpuOptions own{.index = options.index,
                 .gemm = Gemm::weft,
                 .without = {kHopperKernels.begin(), kHopperKernels.end()},
                 .multiprocessors = kTrialMultiprocessors};
  const std::unique_ptr<Gpu> trusted = make_gpu(own);

  std::vector<KernelFault> faults;
  const auto attempt = [&](HopperKernel kernel, const char* name, const std::vector<SelfTestCase>& cases) {
    GpuOptions with_it = own;
    with_it.without.erase(kernel);
    const std::unique_ptr<Gpu> tried = make_gpu(with_it);
    for (const SelfTestCase& each : cases) {
      const double difference = difference_in(each, *tried, *trusted);
      if (difference <= kLargestDifference) continue;
      faults.push_back(
          {kernel, fmt::format("Hopper's {} kernel is wrong in {}: it is off by {:.3g} of the result", name,
                               name_of(dtype), difference)});
      return;
    }
  };
  if (options.gemm != Gemm::cublas) attempt(HopperKernel::gemm, "GEMM", gemm_cases(dtype));
  if (precision.fp8) attempt(HopperKernel::fp8_gemm, "FP8 GEMM", fp8_gemm_cases());
  for (const bool backward : {false, true}) {
    attempt(backward ? HopperKernel::attention_backward : HopperKernel::attention,
            backward ? "attention backward" : "attention forward",
            {attention_case(dtype, 64, backward), attention_case(dtype, 128, backward)});
  }
  return faults;
}

}  // namespace weft
