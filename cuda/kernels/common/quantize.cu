// Rounding to e4m3 and back. One kernel finds the scales of the rows and of the columns together, and a
// second writes both copies. A thread holds 16 rows of 8 columns, which are 16 bytes of each transposed row,
// so the transpose needs no shared memory, and every access of a warp is whole sectors.
#include "core/e4m3.hpp"
#include "cuda/kernels/common/expert_tiles.cuh"
#include "cuda/kernels/common/grid.cuh"
#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda {
namespace {

using vectorized::Pack;

constexpr int kOwnRows = kFp8Unit;
constexpr int kLanesAcross = 8, kLanesDown = kWarpSize / kLanesAcross;
constexpr int kTileRows = kFp8ExpertUnit, kWarpsDown = kTileRows / (kLanesDown * kOwnRows);
constexpr int kTileCols = kBlockWarps / kWarpsDown * kLanesAcross * kRun;

// A thread's part of x, and where it goes in the transposed copy.
struct Patch {
  int row, col;
  int rows;  // Those that exist, which may be none.
  int segment;
  int depth;

  WEFT_DEVICE void load(const View<bf16>& x, Pack (&packs)[kOwnRows]) const {
    each<kOwnRows>([&](int r) { packs[r] = r < rows ? vectorized::load(&x(row + r, col)) : Pack{}; });
  }
};

struct Patches {
  View<bf16> x;
  ExpertTiles<kTileRows> experts;  // Without offsets, x is cut into equal blocks.
  int block_rows, col_tiles;

  WEFT_DEVICE Patch of(int index) const {
    const int tile = index / col_tiles;
    const int down = (warp_index() % kWarpsDown * kLanesDown + lane_index() / kLanesAcross) * kOwnRows;
    const int across = (warp_index() / kWarpsDown * kLanesAcross + lane_index() % kLanesAcross) * kRun;
    Patch patch{.col = index % col_tiles * kTileCols + across};
    int end = 0;
    if (experts.offsets != nullptr) {
      patch.segment = experts.expert_of(tile);
      patch.depth = tile * kTileRows + down;
      patch.row = experts.offsets[patch.segment] + patch.depth - experts.first_of(patch.segment) * kTileRows;
      end = experts.offsets[patch.segment + 1];
    } else {
      const int tiles = ceil_div(block_rows, kTileRows);
      patch.segment = tile / tiles;
      patch.depth = tile % tiles * kTileRows + down;
      patch.row = patch.segment * block_rows + patch.depth;
      end = (patch.segment + 1) * block_rows;
    }
    patch.rows = patch.col < x.cols ? end - patch.row : 0;
    return patch;
  }
};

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
    quantize_scales_kernel(Patches patches, uint32_t* row_scales, uint32_t* col_scales) {
  const Patch patch = patches.of(blockIdx.x);
  Pack packs[kOwnRows];
  patch.load(patches.x, packs);
  uint32_t of_rows[kOwnRows], of_cols[4] = {};
  each<kOwnRows>([&](int r) {
    constexpr uint32_t kMagnitudes = 0x7fff7fff;
    const uint32_t words[4] = {packs[r].x & kMagnitudes, packs[r].y & kMagnitudes, packs[r].z & kMagnitudes,
                               packs[r].w & kMagnitudes};
    each<4>([&](int i) { of_cols[i] = larger(of_cols[i], words[i]); });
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

// Four elements of `value_at`, from `first`.
template <class ValueAt>
WEFT_DEVICE uint32_t pack_e4m3(int first, const ValueAt& value_at) {
  uint32_t word = 0;
  each<4>([&](int i) { word |= to_e4m3(value_at(first + i)) << 8 * i; });
  return word;
}

// It takes the tiles in reverse, since L2 still has those that were read last.
__global__ void __launch_bounds__(kBlockThreads, 2)
    quantize_kernel(Patches patches, View<uint8_t> plain, const float* row_scales, View<uint8_t> transposed,
                    const float* col_scales) {
  const Patch patch = patches.of(gridDim.x - 1 - blockIdx.x);
  if (patch.col >= patches.x.cols) return;
  Pack packs[kOwnRows];
  patch.load(patches.x, packs);
  const auto element = [&](int r, int c) { return vectorized::widen<bf16>(packs[r]).at[c]; };
  if (plain) {
    float scales[kOwnRows];
    each<kOwnRows>([&](int r) { scales[r] = r < patch.rows ? __ldg(row_scales + patch.row + r) : 0.0F; });
    each<kOwnRows>([&](int r) {
      const auto scaled = [&](int c) { return __fmul_rn(element(r, c), inverse_scale(scales[r])); };
      const uint2 codes{pack_e4m3(0, scaled), pack_e4m3(4, scaled)};
      if (r < patch.rows) *reinterpret_cast<uint2*>(&plain(patch.row + r, patch.col)) = codes;
      vectorized::keep_packed(packs[r]);
    });
  }
  if (patch.depth >= transposed.cols) return;
  const int64_t first_scale = patch.segment * patches.x.cols + patch.col;
  const int64_t first_row = patches.experts.offsets != nullptr ? patch.col : first_scale;
  const Run scales = vectorized::load_floats(col_scales + first_scale);
  // A NaN scale would spoil the padding.
  uint32_t masks[4];
  each<4>([&](int i) { masks[i] = (uint64_t{1} << 8 * max(0, min(4, patch.rows - 4 * i))) - 1; });
  each([&](int c) {
    const auto scaled = [&](int r) { return __fmul_rn(element(r, c), inverse_scale(scales.at[c])); };
    vectorized::store(&transposed(first_row + c, patch.depth),
                      {pack_e4m3(0, scaled) & masks[0], pack_e4m3(4, scaled) & masks[1],
                       pack_e4m3(8, scaled) & masks[2], pack_e4m3(12, scaled) & masks[3]});
  });
}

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

std::pair<Patches, LaunchShape> patches_of(const Tensor& x, int64_t blocks, const Tensor& offsets) {
  const int64_t experts = offsets.size() - 1, col_tiles = ceil_div(x.cols, kTileCols);
  const int64_t row_tiles = offsets ? ExpertTiles<kTileRows>::count(x.rows, experts)
                                    : blocks * ceil_div(x.rows / blocks, kTileRows);
  return {{View<bf16>(x),
           {offsets.as<int32_t>(), static_cast<int>(experts)},
           static_cast<int>(x.rows / blocks),
           static_cast<int>(col_tiles)},
          {dim3(row_tiles * col_tiles), kBlockThreads}};
}

}  // namespace

void quantize(const Queue& queue, const Quantize& call) {
  const Tensor &rows = call.plain.scales, &cols = call.transposed.scales;
  const auto [patches, shape] = patches_of(call.x, call.blocks, call.offsets);
  queue.device.zero(rows);
  queue.device.zero(cols);
  launch(queue, quantize_scales_kernel, shape, patches, rows.as<uint32_t>(), cols.as<uint32_t>());
  launch(queue, quantize_kernel, shape, patches, call.plain.values, rows.as<float>(), call.transposed.values,
         cols.as<float>());
}

void dequantize(const Queue& queue, const Dequantize& call) {
  const float* scales = call.x.scales.as<float>();
  if (!call.offsets)
    return launch(queue, dequantize_kernel, blocks_for_runs(call.y.rows, call.y.cols), call.x.values, scales,
                  call.y);
  const auto [patches, shape] = patches_of(call.y, 1, call.offsets);
  launch(queue, dequantize_experts_kernel, shape, call.x.values, scales, patches);
}

}  // namespace weft::cuda
