// A stable counting sort in two kernels. Each block takes a stretch of the assignments, and each of its warps
// a part of that. The first kernel ranks an assignment among its block's for the same expert, and the second
// adds the row at which those start.
#include "cuda/kernels/common/grid.cuh"

namespace weft::cuda {
namespace {

// Every block of the second kernel reads the counts of all.
constexpr int64_t kMostBlocks = 64;
constexpr int kLeastStretch = 4 * kBlockThreads;

struct Assignments {
  const int32_t* experts;
  int count, stretch, expert_count;

  WEFT_DEVICE Range of_block() const {
    const int64_t first = int64_t{blockIdx.x} * stretch;
    return {first, min(first + stretch, int64_t{count})};
  }
};

// Counts this warp's assignments onto `counters`, in order, and tells `visit` each one's number there.
template <class Visit>
WEFT_DEVICE void count_in_order(const Assignments& all, int* counters, const Visit& visit) {
  const Range block = all.of_block();
  const int part = all.stretch / kBlockWarps;
  const int64_t first = block.begin + warp_index() * part, end = min(first + part, block.end);
  for (int64_t i = first + lane_index(); i - lane_index() < end; i += kWarpSize) {
    const int expert = i < end ? all.experts[i] : -1;
    const unsigned peers = __match_any_sync(kAllLanes, expert);
    const int earlier = __popc(peers & ((1U << lane_index()) - 1));
    const int base = i < end ? counters[expert] : 0;
    __syncwarp();
    if (i < end && earlier == 0) counters[expert] = base + __popc(peers);
    __syncwarp();
    if (i < end) visit(i, base + earlier);
  }
}

__global__ void sort_ranks_kernel(Assignments all, int32_t* slots, View<int32_t> counts) {
  __shared__ int counters[kBlockWarps][kMostRoutedExperts];
  for (int expert = lane_index(); expert < all.expert_count; expert += kWarpSize)
    counters[warp_index()][expert] = 0;
  __syncwarp();
  count_in_order(all, counters[warp_index()], [](int64_t /*i*/, int /*rank*/) {});
  __syncthreads();
  for (int expert = threadIdx.x; expert < all.expert_count; expert += kBlockThreads) {
    int sum = 0;
    each<kBlockWarps>([&](int warp) {
      const int own = counters[warp][expert];
      counters[warp][expert] = sum;
      sum += own;
    });
    counts(blockIdx.x, expert) = sum;
  }
  __syncthreads();
  count_in_order(all, counters[warp_index()], [&](int64_t i, int rank) { slots[i] = rank; });
}

__global__ void sort_places_kernel(Assignments all, View<int32_t> counts, int k, int32_t* slots,
                                   int32_t* tokens, int32_t* offsets) {
  __shared__ int totals[kMostRoutedExperts], starts[kMostRoutedExperts];
  for (int expert = threadIdx.x; expert < all.expert_count; expert += kBlockThreads) {
    int total = 0, before = 0;
#pragma unroll 8
    for (int block = 0; block < gridDim.x; ++block) {
      const int count = counts(block, expert);
      total += count;
      before += block < blockIdx.x ? count : 0;
    }
    totals[expert] = total, starts[expert] = before;
  }
  __syncthreads();
  for (int first = 0, base = 0; first < all.expert_count && warp_index() == 0; first += kWarpSize) {
    const int expert = first + lane_index(), own = expert < all.expert_count ? totals[expert] : 0;
    int end = own;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int lower = __shfl_up_sync(kAllLanes, end, distance);
      if (lane_index() >= distance) end += lower;
    }
    end += base;
    base = __shfl_sync(kAllLanes, end, kWarpSize - 1);
    if (expert >= all.expert_count) continue;
    starts[expert] += end - own;
    if (blockIdx.x == 0) offsets[expert] = end - own;
  }
  if (blockIdx.x == 0 && threadIdx.x == 0) offsets[all.expert_count] = all.count;
  __syncthreads();
  const Range block = all.of_block();
  for (int64_t i = block.begin + threadIdx.x; i < block.end; i += kBlockThreads)
    tokens[slots[i] += starts[all.experts[i]]] = static_cast<int>(i) / k;
}

}  // namespace

void sort_by_expert(const Queue& queue, const SortByExpert& call) {
  const int64_t count = call.experts.size(), experts = call.offsets.size() - 1;
  WEFT_ASSERT(experts <= kMostRoutedExperts);
  const int64_t blocks = std::clamp<int64_t>(ceil_div(count, kLeastStretch), 1, kMostBlocks);
  const Assignments all{call.experts.as<int32_t>(), static_cast<int>(count),
                        static_cast<int>(round_up(ceil_div(count, blocks), kBlockThreads)),
                        static_cast<int>(experts)};
  const Tensor counts = queue.device.allocate(DType::i32, blocks, experts, Purpose::workspace);
  launch(queue, sort_ranks_kernel, blocks, all, call.slots.as<int32_t>(), counts);
  launch(queue, sort_places_kernel, blocks, all, counts, call.experts.cols, call.slots.as<int32_t>(),
         call.tokens.as<int32_t>(), call.offsets.as<int32_t>());
}

}  // namespace weft::cuda
