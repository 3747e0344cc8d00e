// The one GEMM kernel. A pair of blocks takes one tile of 256 rows after another. In each block one thread
// loads operands into a ring of stages, and two warpgroups multiply 64 rows each. The blocks share b: each
// loads half of it for both. A tile's epilogue runs in pieces between the steps of the next tile.
#pragma once

#include "cuda/kernels/sm90/gemm_schedule.cuh"
#include "cuda/kernels/sm90/tma.cuh"
#include "cuda/kernels/sm90/wgmma.cuh"

namespace weft::cuda::sm90 {

constexpr int kPair = 2;  // The blocks of a cluster.
constexpr int kStepBytes = hopper::kGemmStepBytes;
static_assert(kStepBytes == kFp8ExpertUnit, "a step must not reach into the next expert");
constexpr int kBoxBytes = 64 * kStepBytes;
constexpr int kStagingBytes = 4096;  // For each warp's epilogue.

// K-major: a line for each row or column of the tile. MN-major: boxes of 64 lines, one for each depth, and
// each box covers 64 rows or columns. A slice is one wgmma's depth.
template <bool KMajor>
WEFT_DEVICE uint64_t descriptor(uint32_t address, int slice) {
  constexpr uint32_t kSliceBytes = KMajor ? 32 : 16 * kStepBytes, kLeading = KMajor ? 16 : kBoxBytes;
  // In a cluster, an address carries the block's rank in its high bits.
  const uint32_t low = ((address & 0x3FFFF) >> 4) + (slice * kSliceBytes >> 4) + (kLeading >> 4 << 16);
  return uint64_t{kDescriptorHighWord} << 32 | low;
}

// Until all but the latest `Pending` groups of this warp's stores have read their sources.
template <int Pending>
WEFT_DEVICE void wait_for_stores() {
  await_store_sources<Pending>();
  __syncwarp();
}

// The 16 rows of a tile that one warp holds.
struct Slab {
  int row, col;
  int rows;  // How many of them exist, which may be none.
  int segment;
};

template <class T, bool TransposeA, bool TransposeB, class Epilogue>
struct Gemm {
  static constexpr int kCols = Epilogue::kCols;
  static constexpr int kStepDepth = kStepBytes / sizeof(T);
  // FP8's tensor cores keep about 14 bits of a running sum. A wgrad therefore starts each step from zero, and
  // adds the steps up in fp32, while the other warpgroup has the tensor cores.
  static constexpr bool kPromotes = sizeof(T) == 1 && Epilogue::kToFp32;
  static constexpr Ragged kRagged = kPromotes    ? Ragged::padded_depth
                                    : TransposeA ? Ragged::depth
                                                 : Ragged::rows;
  static constexpr int kStageBytes = (128 + kCols) * kStepBytes;
  static constexpr int kStages = 192 * 1024 / kStageBytes;
  static constexpr int kBoxCols = TransposeB ? kCols / 2 : 64;  // Of the tile, in one box of b.
  // The first block of a pair cannot get more than kStages tiles ahead, so no mailbox is filled too early.
  static constexpr int kMailboxes = 8;
  static_assert(kMailboxes > kStages + 1);

  struct Arguments {
    CUtensorMap a, b;
    typename Epilogue::Arguments epilogue;
    GemmSchedule schedule;
    int up_offset;  // If the epilogue is gated, the tile's second half lies this far beyond its first.
  };

  struct Shared {
    char stages[kStages][kStageBytes];  // Two boxes of a, then b.
    char staging[kConsumerWarps][kStagingBytes];
    uint64_t full[kStages], empty[kStages], staged[kConsumerWarps], mailed[kMailboxes];
    GemmTile tiles[kStages];  // A tile travels with its first step.
    int tickets[kMailboxes];
  };

  struct RingPlace {
    int stage = 0;
    uint32_t parity = 0;
    WEFT_DEVICE void advance() {
      if (++stage == kStages) stage = 0, parity ^= 1;
    }
  };

  // The blocks' rows are interleaved, so that a half-empty tile frees half of each block.
  static WEFT_DEVICE int first_row(const GemmTile& tile, int rank, int warpgroup) {
    return tile.row + 64 * (kPair * warpgroup + rank);
  }

  static WEFT_DEVICE void load_step(const Arguments& args, const Work& work, int step, int rank, uint32_t to,
                                    uint32_t full) {
    const int depth = work.first_step_depth + step * kStepDepth;
#pragma unroll
    for (int box = 0; box < 2; ++box) {
      const int row = first_row(work.tile, rank, box);
      load_box(to + box * kBoxBytes, args.a,
               TransposeA ? Corner{row, depth, work.a_plane} : Corner{depth, row, work.a_plane}, full);
    }
#pragma unroll
    for (int turn = 0; turn < kCols; turn += kPair * kBoxCols) {
      const int first = turn + rank * kBoxCols;
      if (first >= kCols) break;
      const bool is_up = Epilogue::kGated && first >= kCols / 2;
      const int col = work.tile.col + first + (is_up ? args.up_offset - kCols / 2 : 0);
      multicast_box(to + 2 * kBoxBytes + first * kStepBytes, args.b,
                    TransposeB ? Corner{depth, col, work.b_plane} : Corner{col, depth, work.b_plane}, full);
    }
  }

  // The first block draws the tickets, and mails them to the second.
  static WEFT_DEVICE int share_ticket(Shared& shared, int rank, unsigned turn, int ticket) {
    const uint32_t barrier = shared_address(&shared.mailed[turn % kMailboxes]);
    int& mailbox = shared.tickets[turn % kMailboxes];
    if (rank == 0) {
      send(in_block(shared_address(&mailbox), 1), ticket, in_block(barrier, 1));
      return ticket;
    }
    arrive_expecting(barrier, sizeof(int));
    wait(barrier, turn / kMailboxes % 2);
    return mailbox;
  }

  static WEFT_DEVICE void produce(const Arguments& args, Shared& shared, int rank) {
    const unsigned pairs = gridDim.x / kPair;
    unsigned* const counters = args.schedule.counters;
    Cursor<kRagged, kStepDepth> cursor;
    RingPlace ring;
    int ticket = blockIdx.x / kPair;
    for (unsigned turn = 0;; ++turn) {
      const Work work = cursor.find(args.schedule, ticket);
      wait(shared_address(&shared.empty[ring.stage]), ring.parity ^ 1);
      shared.tiles[ring.stage] = work.tile;
      if (work.tile.steps == 0) break;
      unsigned drawn = 0;
#pragma unroll 1
      for (int step = 0; step < work.tile.steps; ++step, ring.advance()) {
        const uint32_t full = shared_address(&shared.full[ring.stage]);
        if (step > 0) wait(shared_address(&shared.empty[ring.stage]), ring.parity ^ 1);
        arrive_expecting(full, kStageBytes);
        load_step(args, work, step, rank, shared_address(shared.stages[ring.stage]), full);
        // As late as its latency allows, so that the next tile goes to the pair that is free first.
        if (rank == 0 && step == max(0, work.tile.steps - 3)) drawn = atomicInc(&counters[0], ~0U);
      }
      ticket = share_ticket(shared, rank, turn, pairs + drawn);
    }
    arrive_expecting(shared_address(&shared.full[ring.stage]), 0);
    if (rank == 0 && atomicInc(&counters[1], pairs - 1) == pairs - 1) counters[0] = 0;
  }

  static WEFT_DEVICE void consume(const Arguments& args, Shared& shared, int rank, int warp) {
    Epilogue epilogue(args.epilogue, shared_address(shared.staging[warp]),
                      shared_address(&shared.staged[warp]));
    const int warpgroup = warp / 4;
    // Lane r tells block r that this warp has done with a stage.
    const uint32_t empty = in_block(shared_address(shared.empty), lane_index() % kPair);
    const auto release = [&](int stage) {
      if (lane_index() < kPair) arrive_in_cluster(empty + 8 * stage);
    };
    float sums[kCols / 2];
    RingPlace ring;
    while (true) {
      wait(shared_address(&shared.full[ring.stage]), ring.parity);
      const GemmTile tile = shared.tiles[ring.stage];
      const int steps = uniform(tile.steps);
      const int top = uniform(first_row(tile, rank, warpgroup)), row_end = uniform(tile.row_end);
      if (steps > 0 && top >= row_end) {
        for (int step = 0; step < steps; ++step, ring.advance()) {
          wait(shared_address(&shared.full[ring.stage]), ring.parity);
          __syncwarp();  // A lane that came a whole round late would wait for ever.
          release(ring.stage);
        }
        continue;
      }
      const int row = top + 16 * (warp % 4);
      const Slab slab{row, uniform(tile.col), max(0, min(16, row_end - row)), uniform(tile.segment)};
      epilogue.begin(slab);

      float promoted[kPromotes ? kCols / 2 : 1] = {};
      int step = 0;
      const auto previous_stage = [&] { return (ring.stage == 0 ? kStages : ring.stage) - 1; };
      const auto multiply_until = [&](int end) {
#pragma unroll 1
        for (; step < end; ++step, ring.advance()) {
          const uint32_t stage = shared_address(shared.stages[ring.stage]);
          wait(shared_address(&shared.full[ring.stage]), ring.parity);
          wgmma_fence();
#pragma unroll
          for (int slice = 0; slice < 4; ++slice) {
            wgmma<T, !TransposeA, TransposeB>(
                sums, descriptor<!TransposeA>(stage + warpgroup * kBoxBytes, slice),
                descriptor<TransposeB>(stage + 2 * kBoxBytes, slice), (step > 0 && !kPromotes) || slice > 0);
          }
          wgmma_commit();
          if constexpr (kPromotes) {
            wgmma_wait<0>();
            release(ring.stage);
            pin(sums);
            each<kCols / 2>([&](int i) { promoted[i] += sums[i]; });
          } else {
            wgmma_wait<1>();
            if (step > 0) release(previous_stage());
          }
        }
      };
#pragma unroll
      for (int piece = 0; piece < Epilogue::kPieces; ++piece) {
        // The warpgroups take turns. If both did a piece at the same step, the tensor cores would stand idle.
        multiply_until((2 * piece + 2 + warpgroup) * steps / (2 * Epilogue::kPieces + 3));
        epilogue.piece(piece, slab);
      }
      multiply_until(steps);
      wgmma_wait<0>();
      if (steps == 0) break;
      if constexpr (kPromotes) {
        epilogue.take(promoted, slab);
      } else {
        release(previous_stage());
        pin(sums);
        epilogue.take(sums, slab);
      }
    }
    wait_for_stores<0>();
  }
};

template <class K>
__global__ void __launch_bounds__(kBlockThreads, 1) __cluster_dims__(kPair)
    gemm_kernel(const __grid_constant__ typename K::Arguments args) {
  auto& shared = shared_memory<typename K::Shared>();
  const int warp = uniform(threadIdx.x / 32), rank = blockIdx.x % kPair;
  if (threadIdx.x == 0) {
    prefetch_map(args.a);
    prefetch_map(args.b);
    for (uint64_t& barrier : shared.full) barrier_init(shared_address(&barrier), 1);
    for (uint64_t& barrier : shared.empty) barrier_init(shared_address(&barrier), kPair * kConsumerWarps);
    for (uint64_t& barrier : shared.staged) barrier_init(shared_address(&barrier), 1);
    for (uint64_t& barrier : shared.mailed) barrier_init(shared_address(&barrier), 1);
    publish_barriers_to_cluster();
  }
  __syncthreads();
  cluster_sync();
  follow_previous_kernel();
  if (warp >= kConsumerWarps) {
    shrink_registers<40>();
    if (warp == kConsumerWarps && elected()) K::produce(args, shared, rank);
  } else {
    grow_registers<232>();
    K::consume(args, shared, rank, warp);
  }
  cluster_sync();  // The other block may still be arriving at this one's barriers.
}

}  // namespace weft::cuda::sm90
