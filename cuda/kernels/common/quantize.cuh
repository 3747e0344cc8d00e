// Rounding to e4m3. One kernel finds the scales of the rows and of the columns together, and a
// second writes both copies. A thread holds 16 rows of 8 columns, which are 16 bytes of each transposed row,
// so the transpose needs no shared memory, and every access of a warp is whole sectors.
#pragma once

#include "core/e4m3.hpp"
#include "cuda/kernels/common/expert_tiles.cuh"
#include "cuda/kernels/common/grid.cuh"
#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda::fp8 {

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

  // A bit for each row that the transposed copy takes for zeros.
  WEFT_DEVICE uint32_t unused_rows(const float* partner_scales) const {
    uint32_t unused = 0;
    if (partner_scales == nullptr) return unused;
    each<kOwnRows>([&](int r) { unused |= r < rows && __ldg(partner_scales + row + r) == 0 ? 1U << r : 0; });
    return unused;
  }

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

inline std::pair<Patches, LaunchShape> patches_of(const Tensor& x, int64_t blocks, const Tensor& offsets) {
  const int64_t experts = offsets.size() - 1, col_tiles = ceil_div(x.cols, kTileCols);
  const int64_t row_tiles = offsets ? ExpertTiles<kTileRows>::count(x.rows, experts)
                                    : blocks * ceil_div(x.rows / blocks, kTileRows);
  return {{View<bf16>(x),
           {offsets.as<int32_t>(), static_cast<int>(experts)},
           static_cast<int>(x.rows / blocks),
           static_cast<int>(col_tiles)},
          {dim3(row_tiles * col_tiles), kBlockThreads}};
}

void find_scales(const Queue& queue, const Quantize& call);

// It takes the tiles in reverse, since L2 still has those that were read last. `Rounding::pair` gives the
// codes of two values, the first in the low byte.
template <class Rounding>
__global__ void __launch_bounds__(kBlockThreads, Rounding::kResidentBlocks)
    quantize_kernel(Patches patches, View<uint8_t> plain, const float* row_scales, View<uint8_t> transposed,
                    const float* col_scales, const float* partner_scales) {
  const Patch patch = patches.of(gridDim.x - 1 - blockIdx.x);
  if (patch.col >= patches.x.cols) return;
  const uint32_t unused = patch.unused_rows(partner_scales);
  Pack packs[kOwnRows];
  patch.load(patches.x, packs);
  const auto element = [&](int r, int c) { return vectorized::widen<bf16>(packs[r]).at[c]; };
  const auto pack_e4m3 = [](int first, const auto& value_at) -> uint32_t {
    return Rounding::pair(value_at(first), value_at(first + 1)) |
           Rounding::pair(value_at(first + 2), value_at(first + 3)) << 16;
  };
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
  // Zeros are masked in, since a NaN scale would spoil them.
  uint32_t masks[4] = {};
  each<kOwnRows>(
      [&](int r) { masks[r / 4] |= r < patch.rows && (unused >> r & 1) == 0 ? 0xffU << r % 4 * 8 : 0; });
  each([&](int c) {
    const auto scaled = [&](int r) { return __fmul_rn(element(r, c), inverse_scale(scales.at[c])); };
    vectorized::store(&transposed(first_row + c, patch.depth),
                      {pack_e4m3(0, scaled) & masks[0], pack_e4m3(4, scaled) & masks[1],
                       pack_e4m3(8, scaled) & masks[2], pack_e4m3(12, scaled) & masks[3]});
  });
}

template <class Rounding>
void quantize(const Queue& queue, const Quantize& call) {
  find_scales(queue, call);
  const auto [patches, shape] = patches_of(call.x, call.blocks, call.offsets);
  launch(queue, quantize_kernel<Rounding>, shape, patches, call.plain.values, call.plain.scales.as<float>(),
         call.transposed.values, call.transposed.scales.as<float>(), call.partner_scales.as<float>());
}

}  // namespace weft::cuda::fp8
