// RoPE. A thread holds the two packs of a head that are paired, so turning needs no shuffle. It takes the
// same packs of neighbouring heads, since its sines and cosines are twice the bytes of one head's packs.
#include "cuda/kernels/common/rope.cuh"

namespace weft::cuda::vectorized {
namespace {

constexpr int kThreads = 256;
constexpr int kBatch = 2;  // Heads for each thread.

template <class T>
__global__ void __launch_bounds__(kThreads)
    rope_kernel(View<T> x, Rotator rope, int heads, int slots, int head_dim) {
  const int half = rope.table.cols / 2, lanes = half / kRun;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x, group = thread / lanes;
  const int token = group / slots, head = (group - token * slots) * kBatch;
  if (token >= x.rows) return;
  const int pair = (thread - group * lanes) * kRun, position = rope.position_of(token);
  T* const first = &x(token, head * head_dim + pair);
  Pack packs[kBatch][2] = {};
  each<kBatch>([&](int b) {
    if (head + b < heads) each<2>([&](int h) { packs[b][h] = load(first + b * head_dim + h * half); });
  });
  const Rotator::Angles angles = rope.angles(position, pair);
  each<kBatch>([&](int b) {
    rope.apply<T>(packs[b], angles);
    if (head + b < heads) each<2>([&](int h) { store(first + b * head_dim + h * half, packs[b][h]); });
  });
}

}  // namespace

bool supports(const Rope& call) {
  return !call.interleaved && call.head_step() % kRun == 0 && are_packed({&call.x}) &&
         call.table.has_aligned_rows() && call.table.cols % (2 * kRun) == 0;
}

void rope(const Queue& queue, const Rope& call) {
  const int64_t heads = call.heads(), slots = ceil_div(heads, kBatch);
  const dim3 blocks(ceil_div(call.x.rows * slots * call.table.cols / (2 * kRun), kThreads));
  with_16_bit_type(call.x.dtype, [&]<class T>(T) {
    launch(queue, rope_kernel<T>, {blocks, kThreads}, call.x, call, heads, slots, call.head_step());
  });
}

}  // namespace weft::cuda::vectorized
