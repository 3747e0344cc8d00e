// RoPE. A thread holds the two packs of a head that are paired, so turning needs no shuffle. It takes the
// same packs of neighbouring heads, since its sines and cosines are twice the bytes of one head's packs.
#include "cuda/kernels/common/pack.cuh"

namespace weft::cuda::vectorized {
namespace {

constexpr int kThreads = 256;
constexpr int kBatch = 2;  // Heads for each thread.

template <class T>
__global__ void __launch_bounds__(kThreads)
    rope_kernel(View<T> x, View<float> table, const int32_t* positions, float sign, int heads, int slots) {
  const int head_dim = table.cols, half = head_dim / 2, lanes = half / kRun;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x, group = thread / lanes;
  const int token = group / slots, head = (group - token * slots) * kBatch;
  if (token >= x.rows) return;
  const int pair = (thread - group * lanes) * kRun, position = __ldg(positions + token);
  T* const first = &x(token, head * head_dim + pair);
  Pack packs[kBatch][2] = {};
  each<kBatch>([&](int b) {
    if (head + b < heads) each<2>([&](int h) { packs[b][h] = load(first + b * head_dim + h * half); });
  });
  const Run cosines = load_floats(&table(position, pair)), sines = load_floats(&table(position, half + pair));
  each<kBatch>([&](int b) {
    Run low = widen<T>(packs[b][0]), high = widen<T>(packs[b][1]);
    each([&](int i) {
      const float a = low.at[i], sine = sign * sines.at[i];
      low.at[i] = a * cosines.at[i] - high.at[i] * sine;
      high.at[i] = high.at[i] * cosines.at[i] + a * sine;
    });
    if (head + b >= heads) return;
    store(first + b * head_dim, narrow<T>(low));
    store(first + b * head_dim + half, narrow<T>(high));
  });
}

}  // namespace

bool supports(const Rope& call) {
  return are_packed({&call.x}) && call.table.has_aligned_rows() && call.table.cols % (2 * kRun) == 0;
}

void rope(const Queue& queue, const Rope& call) {
  const int64_t heads = call.x.cols / call.table.cols, slots = ceil_div(heads, kBatch);
  const dim3 blocks(ceil_div(call.x.rows * slots * call.table.cols / (2 * kRun), kThreads));
  with_16_bit_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, rope_kernel<T>, {blocks, kThreads}, call.x, call.table, call.positions.as<int32_t>(),
           call.inverse ? -1.0F : 1.0F, heads, slots);
  });
}

}  // namespace weft::cuda::vectorized
