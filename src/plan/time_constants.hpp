// The few constants of the time model that no data sheet gives. benchmarks/README.md says how good they are.
#pragma once

namespace weft::plan {

struct TimeConstants {
  // A huge GEMM's rate over the peak. One of m x n x k takes 1 + size/m + size/n + size/k times as long.
  double gemm_efficiency = 0;
  double gemm_half_size = 0;
  // The same for attention, which takes 1 + length/keys times as long, for the keys of one block.
  double attention_efficiency = 0;
  double attention_half_length = 0;
  // The shares that are reached of the memory's rate, and of a link's.
  double memory_efficiency = 0;
  double link_efficiency = 0;
  // The share of a transfer's time that computing hides, if there is enough to compute.
  double overlap = 0;
  // The share of a layer's time that is lost when ranks meet in it, and go at the slowest one's pace.
  double lockstep_loss = 0;
  double launch_seconds = 0;   // Of each kernel.
  double activation_cost = 1;  // That of a GEMM's activation, over that of a pass of its own.
  double fp8_speedup = 0.9;    // Of a GEMM, over bf16. An emulation first widens its operands.
};

// For a card on which weft's kernels have not been timed. Only the GEMM efficiency is fitted, by
// benchmarks/published.py --fit. The rest are estimates.
constexpr TimeConstants gpu_time(double efficiency) {
  return {.gemm_efficiency = efficiency,
          .gemm_half_size = 128,
          .attention_efficiency = efficiency * 2 / 3,
          .attention_half_length = 512,
          .memory_efficiency = 0.8,
          .link_efficiency = 0.75,
          .overlap = 0.8,
          .lockstep_loss = 0.02,
          .launch_seconds = 4e-6};
}

// weft's own kernels, as they ran on an H200.
constexpr TimeConstants hopper_time() {
  TimeConstants constants = gpu_time(0.70);
  constants.gemm_half_size = 24;
  constants.attention_efficiency = 0.70;
  constants.attention_half_length = 1100;
  constants.activation_cost = 0.1;
  constants.fp8_speedup = 1.85;
  return constants;
}

// The cores that compute also copy the messages, so nothing overlaps.
constexpr TimeConstants kCpuTime{.gemm_efficiency = 0.9,
                                 .gemm_half_size = 12,
                                 .attention_efficiency = 0.8,
                                 .attention_half_length = 160,
                                 .memory_efficiency = 1,
                                 .link_efficiency = 1,
                                 .overlap = 0,
                                 .lockstep_loss = 0.05,
                                 .launch_seconds = 2e-6};

}  // namespace weft::plan
