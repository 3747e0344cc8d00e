// LayerNorm and RMSNorm in one pass. A line is a whole row, or one head of it. blockDim.x threads share a
// line, each holding `Packs` packs of it, and a block takes blockDim.y lines at a time. A head takes two
// packs for each thread, one from either half, which are just the pairs that RoPE turns.
#include <bit>

#include "cuda/kernels/common/bias_dropout_add.cuh"
#include "cuda/kernels/common/rope.cuh"

namespace weft::cuda::vectorized {
namespace {

constexpr int kMostThreads = 512;
constexpr int kMostWarps = kMostThreads / kWarpSize;
constexpr int kMostPacks = 4;
constexpr int kMostBackwardPacks = 2;  // More would spill.
constexpr int kStages = 2;
constexpr int kMostBackwardBlocks =
    264;  // A constant, so that the order of the sums is the same on every card.

struct Lines {
  int count, width;
  unsigned groups;  // In a row.
  float weight_offset;

  Lines(const Tensor& rstd, const Tensor& weight, float offset)
      : count(static_cast<int>(rstd.size())),
        width(static_cast<int>(weight.cols)),
        groups(static_cast<unsigned>(rstd.cols)),
        weight_offset(offset) {}

  // Returns a function from a view to this thread's first pack of the line in it.
  WEFT_DEVICE auto find(unsigned line) const {
    const unsigned row = groups == 1 ? line : line / groups;
    const int col = (line - row * groups) * width + threadIdx.x * kRun;
    return [=](const auto& view) { return &view(row, col); };
  }
};

// From a thread's first pack to its p-th.
WEFT_DEVICE int offset_of(int p) { return p * blockDim.x * kRun; }
WEFT_DEVICE int col_of(int p) { return offset_of(p) + threadIdx.x * kRun; }

// Sums `Count` values over a line's threads, with one barrier. Successive calls must alternate `turn`.
template <int Count>
WEFT_DEVICE void line_sums(float (&values)[Count], int turn) {
  __shared__ float sums[2][Count][kMostWarps];
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    if (distance < blockDim.x)
      each<Count>([&](int i) { values[i] += __shfl_xor_sync(kAllLanes, values[i], distance); });
  }
  const int warps = blockDim.x / kWarpSize, first = threadIdx.y * warps;
  if (warps <= 1) return;
  if (lane_index() == 0) each<Count>([&](int i) { sums[turn][i][first + warp_index()] = values[i]; });
  __syncthreads();
  const int warp = lane_index() % kMostWarps;
  each<Count>(
      [&](int i) { values[i] = warp_sum<kMostWarps>(warp < warps ? sums[turn][i][first + warp] : 0.0F); });
}

template <class T, int Packs, bool Centred, bool Rotates = false>
__global__ void __launch_bounds__(kMostThreads, 2)
    norm_kernel(Lines lines, View<T> input, const T* weight, const T* bias, View<T> y, float* means,
                float* rstds, float epsilon, BiasDropoutAdder<T> sum, Rotator rope) {
  const int line = blockIdx.x * blockDim.y + threadIdx.y;
  const int width = line < lines.count ? lines.width : 0;
  const auto in = lines.find(line);
  Pack x[Packs] = {};
  if (sum) {
    each<Packs>([&](int p) {
      if (col_of(p) < width) x[p] = narrow<T>(sum.store_run(line, col_of(p)));
    });
  } else {
    each<Packs>([&](int p) {
      if (col_of(p) < width) x[p] = load(in(input) + offset_of(p));
    });
  }
  Rotator::Angles angles{};
  if (Rotates && width > 0) angles = rope.angles(rope.position_of(line / lines.groups), col_of(0));
  const float share = 1.0F / lines.width;
  float mean = 0;
  if constexpr (Centred) {
    float total[1] = {};
    each<Packs>([&](int p) {
      const Run run = widen<T>(x[p]);
      each([&](int i) { total[0] += run.at[i]; });
      keep_packed(x[p]);
    });
    line_sums(total, 0);
    mean = total[0] * share;
  }
  float squares[1] = {};
  each<Packs>([&](int p) {
    const Run run = widen<T>(x[p]);
    if (col_of(p) < width) each([&](int i) { squares[0] += (run.at[i] - mean) * (run.at[i] - mean); });
    keep_packed(x[p]);
  });
  line_sums(squares, 1);
  const float rstd = rsqrtf(squares[0] * share + epsilon);
  each<Packs>([&](int p) {
    if (col_of(p) >= width) return;
    Run run = widen<T>(x[p]);
    const Run gain = widen<T>(load_cached(weight + col_of(p)));
    const Run shift = widen<T>(bias ? load_cached(bias + col_of(p)) : Pack{});
    each([&](int i) {
      run.at[i] = (run.at[i] - mean) * rstd * (gain.at[i] + lines.weight_offset) + shift.at[i];
    });
    x[p] = narrow<T>(run);
    if (!Rotates) store(in(y) + offset_of(p), x[p]);
  });
  if constexpr (Rotates) {
    rope.apply<T>(x, angles);
    if (width > 0) each<Packs>([&](int p) { store(in(y) + offset_of(p), x[p]); });
  }
  if (threadIdx.x != 0 || width == 0) return;
  rstds[line] = rstd;
  if (Centred) means[line] = mean;
}

// LayerNorm's backward pass has no register left for an offset.
template <bool Centred>
WEFT_DEVICE float gain_of(const Lines& lines, float weight) {
  return Centred ? weight : weight + lines.weight_offset;
}

// With g = dy·weight and n the normalised input: dx = rstd·(g − mean(g) − n·mean(g·n)) + addend. A thread
// keeps its columns for all of the block's lines, so dweight and dbias grow in its registers. That leaves no
// registers for loads in flight, so lines come through a ring in shared memory. A thread reads only the slots
// that it filled itself, and the ring needs no barrier.
template <class T, int Packs, bool Centred, bool Rotates = false>
__global__ void __launch_bounds__(kMostThreads, 1)
    norm_backward_kernel(Lines lines, View<T> xs, const T* weights, const float* means, const float* rstds,
                         View<T> dys, View<T> addends, View<T> dxs, View<float> partials, Rotator rope) {
  extern __shared__ Pack ring[];  // [kStages][x, dy and perhaps addend][Packs][threads]
  const int threads = blockDim.x * blockDim.y, thread = threadIdx.y * blockDim.x + threadIdx.x;
  const int operands = addends ? 3 : 2, step = gridDim.x * blockDim.y;
  const auto slot = [&](int stage, int operand, int p) {
    return ring + ((stage * operands + operand) * Packs + p) * threads + thread;
  };
  const auto fetch = [&](int stage, int line) {
    const auto in = lines.find(line);
    each<Packs>([&](int p) {
      if (line >= lines.count || col_of(p) >= lines.width) return;
      start_copy(slot(stage, 0, p), in(xs) + offset_of(p));
      start_copy(slot(stage, 1, p), in(dys) + offset_of(p));
      if (addends) start_copy(slot(stage, 2, p), in(addends) + offset_of(p));
    });
    end_copy_group();
  };
  const auto statistics = [&](int line) {
    return line < lines.count ? float2{Centred ? __ldg(means + line) : 0.0F, __ldg(rstds + line)} : float2{};
  };
  const auto position_of = [&](int line) {
    return Rotates && line < lines.count ? rope.position_of(line / lines.groups) : 0;
  };

  int line = blockIdx.x * blockDim.y + threadIdx.y;
  each<kStages>([&](int stage) { fetch(stage, line + stage * step); });
  float2 next = statistics(line);
  int position = position_of(line);
  Pack weight[Packs] = {};
  each<Packs>([&](int p) {
    if (col_of(p) < lines.width) weight[p] = load_cached(weights + col_of(p));
  });
  Run dweight[Packs] = {}, dbias[Packs] = {};
  const float share = 1.0F / lines.width;

  for (int stage = 0, turn = 0; line - static_cast<int>(threadIdx.y) < lines.count; line += step, turn ^= 1) {
    const int width = line < lines.count ? lines.width : 0;
    const float mean = Centred ? next.x : 0.0F, rstd = next.y;
    Rotator::Angles angles{};
    if (Rotates && width > 0) angles = rope.angles(position, col_of(0));
    next = statistics(line + step);
    position = position_of(line + step);
    await_copies<kStages - 1>();
    Pack x[Packs] = {}, dy[Packs] = {}, addend[Packs] = {};
    each<Packs>([&](int p) {
      if (col_of(p) >= width) return;
      x[p] = *slot(stage, 0, p), dy[p] = *slot(stage, 1, p);
      if (addends) addend[p] = *slot(stage, 2, p);
    });
    if constexpr (Rotates) rope.apply<T>(dy, angles);
    float sums[Centred ? 2 : 1] = {};
    each<Packs>([&](int p) {
      keep_packed(weight[p]);
      const Run input = widen<T>(x[p]), gradient = widen<T>(dy[p]), gain = widen<T>(weight[p]);
      each([&](int i) {
        const float n = (input.at[i] - mean) * rstd, g = gradient.at[i] * gain_of<Centred>(lines, gain.at[i]);
        sums[0] += g * n;
        dweight[p].at[i] += gradient.at[i] * n;
        if constexpr (Centred) sums[1] += g, dbias[p].at[i] += gradient.at[i];
      });
    });
    fetch(stage, line + kStages * step);
    stage = stage + 1 == kStages ? 0 : stage + 1;
    line_sums(sums, turn);
    const float mean_gn = sums[0] * share, mean_g = Centred ? sums[Centred] * share : 0.0F;
    const auto in = lines.find(line);
    each<Packs>([&](int p) {
      if (col_of(p) >= width) return;
      const Run input = widen<T>(x[p]), gradient = widen<T>(dy[p]), gain = widen<T>(weight[p]);
      Run dx = widen<T>(addend[p]);
      each([&](int i) {
        const float n = (input.at[i] - mean) * rstd, g = gradient.at[i] * gain_of<Centred>(lines, gain.at[i]);
        dx.at[i] += rstd * (g - mean_g - n * mean_gn);
      });
      store(in(dxs) + offset_of(p), narrow<T>(dx));
    });
  }

  // The ring is done with, and now gathers the sums of the block's lines.
  float* const gathered = reinterpret_cast<float*>(ring);
  const auto store_partials = [&](const Run(&sum)[Packs], float* to) {
    __syncthreads();
    each<Packs>([&](int p) {
      if (col_of(p) < lines.width) store_floats(gathered + threadIdx.y * lines.width + col_of(p), sum[p]);
    });
    __syncthreads();
    for (int col = thread; col < lines.width; col += threads) {
      float total = 0;
      for (int y = 0; y < blockDim.y; ++y) total += gathered[y * lines.width + col];
      to[col] = total;
    }
  };
  await_copies<0>();
  store_partials(dweight, &partials(blockIdx.x, 0));
  if constexpr (Centred) store_partials(dbias, &partials(blockIdx.x, lines.width));
}

struct BlockShape {
  int packs;  // For each thread.
  dim3 threads;
};

// A line takes whole warps, or a power of two of one warp's lanes. Of the shapes that leave the fewest lanes
// idle, this is the one with the most packs for each thread.
BlockShape shape_for(const Lines& lines, int most_packs, int threads) {
  const int count = lines.width / kRun;
  if (count <= kWarpSize) most_packs = std::min(most_packs, 2);  // Or a line's loads would be too narrow.
  int best_packs = 0, best_across = 0;
  for (int packs = most_packs; packs > 0; --packs) {
    const int least = ceil_div(count, packs);
    const int across = least < kWarpSize ? std::bit_ceil<unsigned>(least) : round_up(least, kWarpSize);
    if (across <= kMostThreads && (best_packs == 0 || across * packs < best_across * best_packs))
      best_packs = packs, best_across = across;
  }
  return {best_packs, dim3(best_across, std::max(1, threads / best_across))};
}

// For these widths `shape_for` gives each thread its pairs.
bool can_rotate(const Rope& rope, const Tensor& weight, const Tensor& mean) {
  const auto width = static_cast<uint64_t>(weight.cols);
  return !rope.x ||
         (supports(rope) && !mean && rope.table.cols == weight.cols && rope.head_step() == weight.cols &&
          std::has_single_bit(width) && width <= kWarpSize * kRun);
}

}  // namespace

bool supports(const Norm& call) {
  return !call.split.sums && can_rotate(call.rope, call.weight, call.mean) &&
         call.weight.cols <= kMostThreads * kMostPacks * kRun &&
         are_packed({&call.x, &call.weight, &call.bias, &call.y});
}

bool supports(const NormBackward& call) {
  return !call.split.sums && can_rotate(call.rope, call.weight, call.mean) &&
         call.weight.cols <= kMostThreads * kMostBackwardPacks * kRun &&
         (call.mean ? call.weight_offset == 0 : !call.dbias) &&
         are_packed({&call.x, &call.weight, &call.dy, &call.addend, &call.dx});
}

void norm(const Queue& queue, const Norm& call) {
  if (call.x.size() == 0) return;
  const Lines lines(call.rstd, call.weight, call.weight_offset);
  const BlockShape shape = shape_for(lines, kMostPacks, 128);
  with_16_bit_type(call.x.dtype, [&]<class T>(T) {
    with_constant<1, 2, 3, 4>(shape.packs, [&](auto packs) {
      launch(queue,
             call.rope.x ? norm_kernel<T, 2, false, true>
             : call.mean ? norm_kernel<T, packs(), true>
                         : norm_kernel<T, packs(), false>,
             {dim3(ceil_div(lines.count, shape.threads.y)), shape.threads}, lines, call.x,
             call.weight.as<T>(), call.bias.as<T>(), call.y, call.mean.as<float>(), call.rstd.as<float>(),
             call.epsilon, call.sum, call.rope);
    });
  });
}

void norm_backward(const Queue& queue, const NormBackward& call) {
  if (call.x.size() == 0) return;
  const Lines lines(call.rstd, call.weight, call.weight_offset);
  const BlockShape shape = shape_for(lines, kMostBackwardPacks, 256);
  const int64_t blocks = std::min<int64_t>(kMostBackwardBlocks, ceil_div(lines.count, shape.threads.y));
  const Tensor partials =
      queue.device.allocate(DType::fp32, blocks, (call.mean ? 2 : 1) * lines.width, Purpose::workspace);
  const int ring_bytes =
      sizeof(Pack) * kStages * (call.addend ? 3 : 2) * shape.packs * shape.threads.x * shape.threads.y;
  with_16_bit_type(call.x.dtype, [&]<class T>(T) {
    with_constant<1, 2>(shape.packs, [&](auto packs) {
      launch(queue,
             call.rope.x ? norm_backward_kernel<T, 2, false, true>
             : call.mean ? norm_backward_kernel<T, packs(), true>
                         : norm_backward_kernel<T, packs(), false>,
             {dim3(blocks), shape.threads, ring_bytes}, lines, call.x, call.weight.as<T>(),
             call.mean.as<float>(), call.rstd.as<float>(), call.dy, call.addend, call.dx, partials,
             call.rope);
    });
  });
  add_partials(queue, partials, call.dweight, call.dbias);
}

}  // namespace weft::cuda::vectorized
