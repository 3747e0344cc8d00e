// The entries to Hopper's GEMM, and the second pass of a split sum.
#include "cuda/kernels/common/launch.cuh"
#include "cuda/kernels/sm90/gemm_call.hpp"
#include "cuda/kernels/sm90/launchers.hpp"
#include "cuda/kernels/sm90/threads.cuh"

namespace weft::cuda::sm90 {
namespace {

constexpr int kJoinThreads = 256;

// A thread takes four columns.
template <class C>
__global__ void gemm_join_kernel(Planes parts, View<C> bias, View<C> addend, View<C> c) {
  follow_previous_kernel();
  const int quads = parts.first.stride / 4, index = blockIdx.x * blockDim.x + threadIdx.x;
  const int row = index / quads, col = index % quads * 4;
  if (row >= parts.first.rows) return;
  float sums[4] = {};
#pragma unroll 4
  for (int part = 0; part < parts.count; ++part) {
    const float4 x = static_cast<const float4*>(parts.first.data)[part * parts.stride / 4 + index];
    sums[0] += x.x, sums[1] += x.y, sums[2] += x.z, sums[3] += x.w;
  }
  struct alignas(4 * sizeof(C)) Quad {
    C at[4];
  } quad;
  const int count = min(4, parts.first.cols - col);
  each<4>([&](int i) {
    if (i < count && bias) sums[i] += static_cast<float>(bias(0, col + i));
    if (i < count && addend) sums[i] += static_cast<float>(addend(row, col + i));
    quad.at[i] = from_float<C>(sums[i]);
  });
  if (count == 4) *reinterpret_cast<Quad*>(&c(row, col)) = quad;
  each<3>([&](int i) {
    if (count < 4 && i < count) c(row, col + i) = quad.at[i];
  });
}

void multiply(const Queue& queue, const GemmCall& call) {
  (call.op.a.dtype == DType::bf16 ? gemm_in_bf16 : gemm_in_fp16)(queue, call);
}

}  // namespace

void join_parts(const Queue& queue, const Planes& parts, const Matmul& call) {
  const dim3 blocks(ceil_div(parts.stride / 4, kJoinThreads));
  with_type(call.c.dtype, [&]<class C>(C) {
    launch(queue, gemm_join_kernel<C>, {blocks, kJoinThreads, 0, true}, parts, call.bias, call.addend,
           call.c);
  });
}

void gemm(const Queue& queue, const Matmul& call) {
  if (call.c.size() > 0) multiply(queue, {call, hopper::plan_gemm(call, queue.multiprocessors / 2)});
}

void grouped_gemm(const Queue& queue, const GroupedMatmul& call) {
  if (call.all.c.size() == 0) return;
  multiply(queue, {call.all, {}, static_cast<int>(call.experts()), call.offsets.as<int>()});
}

void scaled_gemm(const Queue& queue, const ScaledMatmul& call) {
  if (call.gemm.c.size() == 0) return;
  gemm_in_e4m3(queue, {.op = call.gemm,
                       .plan = hopper::plan_gemm(call, queue.multiprocessors / 2),
                       .experts = static_cast<int>(call.experts()),
                       .offsets = call.offsets.as<int>(),
                       .a_scales = call.a_scales.as<float>(),
                       .b_scales = call.b_scales.as<float>()});
}

}  // namespace weft::cuda::sm90
