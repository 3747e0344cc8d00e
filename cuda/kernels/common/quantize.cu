// FP8's scales, its rounding on a card with no instruction for that, and the way back.
#include "cuda/kernels/common/quantize.cuh"

namespace weft::cuda {
namespace fp8 {
namespace {

// Of two pairs of bf16 magnitudes, with NaN above all.
WEFT_DEVICE uint32_t larger(uint32_t a, uint32_t b) {
  asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Halves the values that a lane holds, and doubles the lanes that each speaks for.
template <int Count>
WEFT_DEVICE void fold(uint32_t* pairs, int distance) {
  const bool keeps_upper = (lane_index() & distance) != 0;
  each<Count / 2>([&](int i) {
    const uint32_t lower = pairs[i], upper = pairs[Count / 2 + i];
    pairs[i] = larger(keeps_upper ? upper : lower,
                      __shfl_xor_sync(kAllLanes, keeps_upper ? lower : upper, distance));
  });
}

// A maximum is the same in any order, so atomics leave the bits repeatable. The scales start at zero.
__global__ void __launch_bounds__(kBlockThreads, 2)
    quantize_scales_kernel(Patches patches, uint32_t* row_scales, uint32_t* col_scales,
                           const float* partner_scales) {
  const Patch patch = patches.of(blockIdx.x);
  const uint32_t unused = patch.unused_rows(partner_scales);
  Pack packs[kOwnRows];
  patch.load(patches.x, packs);
  uint32_t of_rows[kOwnRows], of_cols[4] = {};
  each<kOwnRows>([&](int r) {
    constexpr uint32_t kMagnitudes = 0x7fff7fff;
    const uint32_t words[4] = {packs[r].x & kMagnitudes, packs[r].y & kMagnitudes, packs[r].z & kMagnitudes,
                               packs[r].w & kMagnitudes};
    each<4>([&](int i) { of_cols[i] = larger(of_cols[i], (unused >> r & 1) == 0 ? words[i] : 0); });
    of_rows[r] = larger(larger(words[0], words[1]), larger(words[2], words[3]));
  });
  if (row_scales != nullptr) {
    fold<16>(of_rows, 4), fold<8>(of_rows, 2), fold<4>(of_rows, 1);
    each<2>([&](int i) {
      const uint32_t scale = e4m3_scale_bits(max(of_rows[i] >> 16, of_rows[i] & 0xffffU));
      if (scale != 0) atomicMax(row_scales + patch.row + lane_index() % kLanesAcross * 2 + i, scale);
    });
  }
  if (col_scales != nullptr) {
    fold<4>(of_cols, 16), fold<2>(of_cols, 8);
    uint32_t* const pair =
        col_scales + patch.segment * patches.x.cols + patch.col + lane_index() / kLanesAcross * 2;
    each<2>([&](int i) {
      if (const uint32_t scale = e4m3_scale_bits(of_cols[0] >> 16 * i & 0xffffU); scale != 0)
        atomicMax(pair + i, scale);
    });
  }
}

struct RoundingByHand {
  static constexpr int kResidentBlocks = 1;  // With two it would spill.
  static WEFT_DEVICE uint32_t pair(float low, float high) { return to_e4m3(low) | to_e4m3(high) << 8; }
};

__global__ void dequantize_kernel(View<uint8_t> x, const float* scales, View<bf16> y) {
  for_each_run(y.rows, y.cols, [&](int64_t row, int64_t col) {
    const uint64_t codes = *reinterpret_cast<const uint64_t*>(&x(row, col));
    Run run;
    each([&](int i) { run.at[i] = from_e4m3(static_cast<uint8_t>(codes >> 8 * i)) * scales[row]; });
    y.store(row, col, run);
  });
}

// `patches` are those of y.
__global__ void __launch_bounds__(kBlockThreads)
    dequantize_experts_kernel(View<uint8_t> x, const float* scales, Patches patches) {
  const Patch patch = patches.of(blockIdx.x);
  if (patch.rows <= 0) return;
  const Run factors = vectorized::load_floats(scales + patch.segment * patches.x.cols + patch.col);
  Pack columns[kRun];
  each([&](int c) { columns[c] = vectorized::load(&x(patch.col + c, patch.depth)); });
  each<kOwnRows>([&](int r) {
    Run run;
    each([&](int c) {
      const uint32_t words[4] = {columns[c].x, columns[c].y, columns[c].z, columns[c].w};
      run.at[c] = from_e4m3(words[r / 4] >> r % 4 * 8 & 0xffU) * factors.at[c];
    });
    if (r < patch.rows)
      vectorized::store(&patches.x(patch.row + r, patch.col), vectorized::narrow<bf16>(run));
  });
}

}  // namespace

void find_scales(const Queue& queue, const Quantize& call) {
  const Tensor &rows = call.plain.scales, &cols = call.transposed.scales;
  const auto [patches, shape] = patches_of(call.x, call.blocks, call.offsets);
  queue.device.zero(rows);
  queue.device.zero(cols);
  launch(queue, quantize_scales_kernel, shape, patches, rows.as<uint32_t>(), cols.as<uint32_t>(),
         call.partner_scales.as<float>());
}

}  // namespace fp8

void quantize(const Queue& queue, const Quantize& call) { fp8::quantize<fp8::RoundingByHand>(queue, call); }

void dequantize(const Queue& queue, const Dequantize& call) {
  const float* scales = call.x.scales.as<float>();
  if (!call.offsets)
    return launch(queue, fp8::dequantize_kernel, blocks_for_runs(call.y.rows, call.y.cols), call.x.values,
                  scales, call.y);
  const auto [patches, shape] = fp8::patches_of(call.y, 1, call.offsets);
  launch(queue, fp8::dequantize_experts_kernel, shape, call.x.values, scales, patches);
}

}  // namespace weft::cuda
