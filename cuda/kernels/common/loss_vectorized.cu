// Cross entropy and its gradient. A block takes a row in chunks of two packs a thread, once for the softmax's
// statistics and once for the gradient. Between the passes the row waits on the chip: its first `kept` chunks
// in shared memory, and three more in registers. Only a longer row is read again, latest chunks first, which
// L2 may still have. Each place that the gradient frees is at once refilled from the block's next row, so
// reading and writing overlap. Chunks are summed from the last to the first wherever they wait, so the bits
// depend neither on the card's shared memory nor on the grid.
#include <cfloat>

#include "cuda/kernels/common/loss.cuh"
#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda::vectorized {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kChunk = 2;  // Packs for each thread.
constexpr int kSweep = 3;  // Chunks in registers.

// The logits are compared two at a time, as they are.
template <class T>
WEFT_DEVICE float largest(const Pack (&chunk)[kChunk]) {
  const auto larger = [](uint32_t a, uint32_t b) {
    if constexpr (std::is_same_v<T, bf16>) asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (std::is_same_v<T, fp16>) asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
  };
  const auto of = [&](const Pack& pack) { return larger(larger(pack.x, pack.y), larger(pack.z, pack.w)); };
  const float2 pair = unpack_pair<T>(larger(of(chunk[0]), of(chunk[1])));
  return fmaxf(pair.x, pair.y);
}

// The sum of 2^(logit·log2(e) − top). In base 2 an exponential is one multiply-add and one ex2.
struct Softmax {
  float top = -FLT_MAX;  // Finite, so that a thread with no logits subtracts no infinities.
  float sum = 0;

  WEFT_DEVICE float term(float logit) const { return fast_exp2(fmaf(logit, kLog2E, -top)); }
  WEFT_DEVICE void raise(float other) {
    const float higher = fmaxf(top, other);
    sum *= fast_exp2(top - higher);
    top = higher;
  }
  WEFT_DEVICE void merge_lanes() {
    raise(warp_max(top));
    sum = warp_sum(sum);
  }
  // One barrier. Successive calls must alternate `turn`.
  WEFT_DEVICE void merge_block(int turn) {
    __shared__ float2 turns[2][kMostThreads / kWarpSize];
    float2* const warps = turns[turn];
    const int lane = threadIdx.x % kWarpSize;
    merge_lanes();
    if (lane == 0) warps[threadIdx.x / kWarpSize] = {top, sum};
    __syncthreads();
    *this = lane < blockDim.x / kWarpSize ? Softmax{warps[lane].x, warps[lane].y} : Softmax{};
    merge_lanes();
  }
};

template <class T, int Threads>
__global__ void __launch_bounds__(Threads, kMostThreads / Threads)
    cross_entropy_kernel(View<T> logits, const int32_t* targets, View<T> dlogits, LossTerms terms, int kept,
                         int sweeps) {
  extern __shared__ Pack keep[];  // A thread touches only its own packs.
  constexpr int kStep = kChunk * Threads;
  constexpr uint32_t kMinusInfinity = std::is_same_v<T, bf16> ? 0xff80ff80U : 0xfc00fc00U;
  const int thread = threadIdx.x, tokens = logits.rows, ids = logits.cols;
  const unsigned packs = ids / kRun;
  const int odd_col = packs * kRun + thread;  // Past the last whole pack.

  // Finishes the rows that have no target, up to the block's next loss token.
  const auto next_loss_token = [&](int row) {
    for (; row < tokens && __ldg(targets + row) < 0; row += gridDim.x) {
      if (thread == 0) terms.store(row, 0, 0);
      if (!dlogits) continue;
#pragma unroll 1
      for (int pack = thread; pack < packs; pack += Threads) store(&dlogits(row, pack * kRun), {});
      if (odd_col < ids) dlogits(row, odd_col) = static_cast<T>(0.0F);
    }
    return row;
  };
  // The thread's first pack in place `w` of sweep `n`. Only sweep 0 can reach past the row's end.
  const auto first_pack = [&](int n, int w) {
    return (kept + (sweeps - n) * kSweep - 1 - w) * kStep + thread;
  };
  Pack sweep[kSweep][kChunk];
  const auto read = [&](int row, int n, int w) {
    const Pack* from = reinterpret_cast<const Pack*>(&logits(row, 0)) + first_pack(n, w);
    each<kChunk>([&](int b) {
      sweep[w][b] = {kMinusInfinity, kMinusInfinity, kMinusInfinity, kMinusInfinity};
      if (first_pack(n, w) + b * Threads < packs) sweep[w][b] = load(from + b * Threads);
    });
  };
  const auto fetch = [&](int row, int chunk) {
    const Pack* from = reinterpret_cast<const Pack*>(&logits(row, 0)) + chunk * kStep + thread;
    each<kChunk>([&](int b) { start_copy(keep + chunk * kStep + b * Threads + thread, from + b * Threads); });
  };
  const auto fetch_row = [&](int row) {
    if (row >= tokens) return;
    each<kSweep>([&](int w) { read(row, 0, w); });
#pragma unroll 1
    for (int chunk = 0; chunk < kept; ++chunk) fetch(row, chunk);
  };

  int row = next_loss_token(blockIdx.x);
  fetch_row(row);
  for (int turn = 0; row < tokens; turn ^= 1) {
    end_copy_group();
    // Both are read before the barrier, since the gradient may overwrite them.
    const int target = __ldg(targets + row);
    const float target_logit = target < ids ? static_cast<float>(logits(row, target)) : 0.0F;
    const float odd_logit = odd_col < ids ? static_cast<float>(logits(row, odd_col)) : -kInfinity;
    const int next_row = next_loss_token(row + gridDim.x);

    Softmax softmax;
    const auto add = [&](const Pack(&chunk)[kChunk]) {
      softmax.raise(largest<T>(chunk) * kLog2E);
      float sum = 0;
      each<kChunk>([&](int b) {
        const Run run = widen<T>(chunk[b]);
        each([&](int i) { sum += softmax.term(run.at[i]); });
      });
      softmax.sum += sum;
    };
#pragma unroll 1
    for (int n = 0; n < sweeps; ++n) {
      each<kSweep>([&](int w) {
        add(sweep[w]);
        if (n + 1 < sweeps) read(row, n + 1, w);
      });
    }
    await_copies<0>();
#pragma unroll 1
    for (int chunk = kept - 1; chunk >= 0; --chunk)
      add({keep[chunk * kStep + thread], keep[chunk * kStep + Threads + thread]});
    softmax.raise(odd_logit * kLog2E);
    softmax.sum += softmax.term(odd_logit);
    softmax.merge_block(turn);
    if (thread == 0) {
      const double lse = (static_cast<double>(softmax.top) + log2f(softmax.sum)) * (1.0 / kLog2E);
      terms.store(row, lse - target_logit, lse);
    }
    if (!dlogits) {
      fetch_row(row = next_row);
      continue;
    }

    T* const out = &dlogits(row, 0);
    const float share = terms.scale_of(row) *
                        terms.softmax_gain((softmax.top + __log2f(softmax.sum)) * (1 / kLog2E)) *
                        fast_reciprocal(softmax.sum);
    const auto gradient = [&](const Pack& pack) {
      Run run = widen<T>(pack);
      each([&](int i) { run.at[i] = softmax.term(run.at[i]) * share; });
      return narrow<T>(run);
    };
#pragma unroll 1
    for (int n = sweeps - 1; n >= 0; --n) {
      each<kSweep>([&](int w) {
        T* const to = out + first_pack(n, w) * kRun;
        each<kChunk>([&](int b) {
          if (first_pack(n, w) + b * Threads < packs) store(to + b * Threads * kRun, gradient(sweep[w][b]));
        });
        if (n > 0 || next_row < tokens) read(n > 0 ? row : next_row, max(n - 1, 0), w);
      });
    }
#pragma unroll 1
    for (int chunk = kept - 1; chunk >= 0; --chunk) {
      const int pack = chunk * kStep + thread;
      const Pack held[kChunk] = {keep[pack], keep[pack + Threads]};
      each<kChunk>([&](int b) { store(out + pack * kRun + b * Threads * kRun, gradient(held[b])); });
      if (next_row < tokens) fetch(next_row, chunk);
    }
    if (odd_col < ids) out[odd_col] = static_cast<T>(softmax.term(odd_logit) * share);
    // The thread that wrote the target's column writes it again, which keeps a comparison out of the loops.
    const int owner = target < packs * kRun ? target / kRun % Threads : target - packs * kRun;
    if (thread == owner && target < ids) {
      out[target] = static_cast<T>(softmax.term(target_logit) * share - terms.scale_of(row));
    }
    row = next_row;
  }
}

}  // namespace

// Sharded rows take a pass for their statistics and one for their gradient anyway.
bool supports(const CrossEntropy& call) {
  return size_of(call.logits.dtype) == 2 && !call.stats && call.first_id == 0 && call.logits.cols > 0 &&
         call.logits.has_aligned_rows() && call.dlogits.has_aligned_rows();
}

void cross_entropy(const Queue& queue, const CrossEntropy& call) {
  const int packs = static_cast<int>(call.logits.cols / kRun);
  const int threads = packs <= 4096 ? 256 : packs <= 8192 ? 512 : 1024;
  const int chunks = ceil_div(packs, kChunk * threads);
  const int room = (queue.shared_bytes - 1024) / (kMostThreads * kChunk * sizeof(Pack));
  const int sweeps = std::max(1, ceil_div(chunks - room, kSweep));
  const int kept = std::max(0, chunks - sweeps * kSweep);
  const LaunchShape shape{
      dim3(std::min<int64_t>(call.logits.rows, queue.multiprocessors * (kMostThreads / threads))),
      dim3(threads), static_cast<int>(kept * kChunk * threads * sizeof(Pack))};
  with_loss_terms(queue, call, [&](const LossTerms& terms) {
    with_16_bit_type(call.logits.dtype, [&]<class T>(T) {
      with_constant<256, 512, 1024>(threads, [&](auto constant) {
        launch(queue, cross_entropy_kernel<T, constant()>, shape, call.logits, call.targets.as<int32_t>(),
               call.dlogits, terms, kept, sweeps);
      });
    });
  });
}

}  // namespace weft::cuda::vectorized
