// From a call to a GEMM kernel and its arguments. The files that include
// this compile the kernels of one element type each.
#pragma once

#include "cuda/kernels/common/launch.cuh"
#include "cuda/kernels/sm90/gemm_call.hpp"
#include "cuda/kernels/sm90/gemm_epilogues.cuh"

namespace weft::cuda::sm90 {

template <class T, bool TransposeA, bool TransposeB, class Epilogue>
void launch_gemm(const Queue& queue, const GemmCall& call, const typename Epilogue::Arguments& epilogue) {
  using K = Gemm<T, TransposeA, TransposeB, Epilogue>;
  constexpr int kHalves = Epilogue::kGated ? 2 : 1;
  const int steps = call.steps(), cols = call.n() / kHalves, tile_cols = K::kCols / kHalves;
  const typename K::Arguments args{.a = tensor_map(call.planes_of_a(), 64),
                                   .b = tensor_map(call.planes_of_b(), K::kBoxCols),
                                   .epilogue = epilogue,
                                   .schedule = {call.m(), ceil_div(cols, tile_cols), tile_cols, steps,
                                                call.is_split() ? call.plan.part_steps : steps,
                                                call.segments(), call.offsets, queue.gemm_counters},
                                   .up_offset = cols};
  launch(queue, gemm_kernel<K>,
         {dim3(queue.multiprocessors / kPair * kPair), kBlockThreads, sizeof(typename K::Shared), true},
         args);
}

template <class Operand, bool TransposeB, int Cols, class Op = NoActivation, bool HasAddend = false>
void launch_rounded(const Queue& queue, const GemmCall& call, std::initializer_list<Tensor> inputs,
                    std::initializer_list<Tensor> outputs) {
  using Epilogue = RoundedEpilogue<Operand, Cols, Op, HasAddend>;
  using T = typename Epilogue::T;
  constexpr int kLineBytes = Epilogue::kPieceCols * sizeof(T);
  typename Epilogue::Arguments args{.cols = static_cast<int>(outputs.begin()->cols),
                                    .bias = call.op.bias.as<T>(),
                                    .scales = {call.a_scales, call.b_scales, 0, call.n()}};
  std::ranges::transform(inputs, args.inputs,
                         [](const Tensor& x) { return tensor_map(planes_of(x), 16, kLineBytes); });
  std::ranges::transform(outputs, args.outputs, [](const Tensor& x) {
    return Output<T, Epilogue::kPieceCols>{tensor_map(before_any_row(matrix_of(x)), 16, kLineBytes),
                                           x.as<T>(), x.stride};
  });
  launch_gemm<Operand, false, TransposeB, Epilogue>(queue, call, args);
}

// In the pairings that `hopper::supports`.
template <class T>
void launch_with_activation(const Queue& queue, const GemmCall& call) {
  const Matmul& op = call.op;
  const auto gate_of = [](const Tensor& x) { return x.slice_cols({0, x.cols / 2}); };
  const auto up_of = [](const Tensor& x) { return x.slice_cols({x.cols / 2, x.cols}); };
  const Tensor& x = op.preactivation;
  constexpr Activation kGelu = Activation::gelu_tanh, kSilu = Activation::silu;
  constexpr bool kFp8 = sizeof(T) == 1;  // Its b is always transposed.
  if (op.activation == kGelu && op.activated) {
    launch_rounded<T, kFp8, 256, ActivationForward<kGelu, false>>(queue, call, {}, {op.c, op.activated});
  } else if (op.activation == kGelu) {
    launch_rounded<T, true, 256, ActivationBackward<kGelu, false>>(queue, call, {x}, {x});
  } else if (op.activated) {
    launch_rounded<T, true, 256, ActivationForward<kSilu, true>>(queue, call, {},
                                                                 {gate_of(op.c), up_of(op.c), op.activated});
  } else {
    launch_rounded<T, kFp8, 256, ActivationBackward<kSilu, true>>(queue, call, {gate_of(x), up_of(x)},
                                                                  {gate_of(x), up_of(x)});
  }
}

template <class T, int Cols>
void launch_to_fp32(const Queue& queue, const GemmCall& call, const Planes& c, bool adds) {
  using Epilogue = Fp32Epilogue<T, Cols>;
  const typename Epilogue::Arguments args{
      {tensor_map(c, 16), static_cast<float*>(c.first.data), c.first.stride},
      c.stride,
      c.first.cols,
      adds,
      {call.a_scales, call.b_scales, call.is_split() ? 0 : call.m(), call.is_split() ? 0 : call.n()}};
  if constexpr (sizeof(T) == 2) {
    if (call.op.transpose_a) return launch_gemm<T, true, false, Epilogue>(queue, call, args);
    if (!call.op.transpose_b) return launch_gemm<T, false, false, Epilogue>(queue, call, args);
  }
  launch_gemm<T, false, true, Epilogue>(queue, call, args);
}

template <class T, int Cols>
void launch_split(const Queue& queue, const GemmCall& call) {
  const int64_t stride = round_up(call.n(), 4);
  const Tensor sums = queue.workspace(hopper::workspace_bytes(call.op, call.plan))
                          .reshape(call.plan.parts * call.m(), stride);
  const Planes parts = planes_of(sums.slice_cols({0, call.n()}), call.plan.parts);
  launch_to_fp32<T, Cols>(queue, call, parts, false);
  join_parts(queue, parts, call.op);
}

template <class T, int Cols>
void launch_plain(const Queue& queue, const GemmCall& call) {
  const Matmul& op = call.op;
  if (call.is_split()) return launch_split<T, Cols>(queue, call);
  if (op.c.dtype == DType::fp32)
    return launch_to_fp32<T, Cols>(queue, call, planes_of(op.c, call.segments()), bool{op.addend});
  with_constant<false, true>(op.transpose_b, [&](auto transpose_b) {
    if (!op.addend) return launch_rounded<T, transpose_b(), Cols>(queue, call, {}, {op.c});
    launch_rounded<T, transpose_b(), Cols, NoActivation, true>(queue, call, {op.addend}, {op.c});
  });
}

template <class T>
void launch_any(const Queue& queue, const GemmCall& call) {
  if (call.op.has_activation()) return launch_with_activation<T>(queue, call);
  with_constant<128, 192, 256>(call.plan.tile_cols, [&](auto cols) { launch_plain<T, cols()>(queue, call); });
}

}  // namespace weft::cuda::sm90
