// The one list of ops. Their structs say what each computes, whatever the device.
// Unless a comment says otherwise:
//  - T is the compute type (fp32, bf16 or fp16), the same for all T operands of one call. Arithmetic is in
//    fp32, and a result is rounded once, when it is stored.
//  - Operands may have any stride, any alignment to their element, and zero rows or columns. fp32 statistics
//    (`mean`, `rstd`, `lse`, `delta`, `stats`) and i32 operands are dense.
//  - Outputs are overwritten, and never read first. Optional operands are absent by default.
//  - Sums run in a fixed order: the same call gives the same bits.
//
// Each op states its cost, from which the planner, MFU and the benchmark all work:
//  - `bytes()`: the least that it reads and writes, leaving out small vectors.
//  - `flops()`, if it has GEMMs.
//  - `workspace(device)`, if its kernels allocate bytes that grow with the tokens.
#pragma once

#include "core/ops/attention.hpp"
#include "core/ops/delta_net.hpp"
#include "core/ops/embedding.hpp"
#include "core/ops/fixed_point.hpp"
#include "core/ops/fp8.hpp"
#include "core/ops/gemm.hpp"
#include "core/ops/loss.hpp"
#include "core/ops/moe.hpp"
#include "core/ops/nf4.hpp"
#include "core/ops/norm.hpp"
#include "core/ops/optimizer.hpp"
#include "core/ops/pointwise.hpp"

// X(struct, name). The name is that of the `Device` method, of both devices' kernels, and of the op's cases.
#define WEFT_OPS(X)                         \
  X(Matmul, matmul)                         \
  X(GroupedMatmul, matmul_group)            \
  X(ScaledMatmul, scaled_matmul)            \
  X(Quantize, quantize)                     \
  X(Dequantize, dequantize)                 \
  X(DequantizeNf4, dequantize_nf4)          \
  X(ColumnSums, add_column_sums)            \
  X(BiasDropoutAdd, bias_dropout_add)       \
  X(ScaleAdd, scale_add)                    \
  X(Norm, norm)                             \
  X(NormBackward, norm_backward)            \
  X(Activate, activate)                     \
  X(ActivateBackward, activate_backward)    \
  X(Gate, gate)                             \
  X(GateBackward, gate_backward)            \
  X(SoftCap, soft_cap)                      \
  X(SoftCapBackward, soft_cap_backward)     \
  X(CopyHeads, copy_heads)                  \
  X(Rope, rope)                             \
  X(Lookup, lookup)                         \
  X(LookupBackward, lookup_backward)        \
  X(Attention, attention)                   \
  X(AttentionDelta, attention_delta)        \
  X(AttentionBackward, attention_backward)  \
  X(JoinSinks, join_sinks)                  \
  X(SinksBackward, sinks_backward)          \
  X(CausalConv, causal_conv)                \
  X(CausalConvWgrad, causal_conv_wgrad)     \
  X(DeltaRule, delta_rule)                  \
  X(DeltaRuleBackward, delta_rule_backward) \
  X(SoftmaxStats, softmax_stats)            \
  X(CrossEntropy, cross_entropy)            \
  X(Route, route)                           \
  X(RouteSums, route_sums)                  \
  X(BalanceLoss, balance_loss)              \
  X(SortByExpert, sort_by_expert)           \
  X(RouteBackward, route_backward)          \
  X(Unpermute, unpermute)                   \
  X(UnpermuteBackward, unpermute_backward)  \
  X(FillNormal, fill_normal)                \
  X(FixedPointAdd, fixed_point_add)         \
  X(FixedPointRead, fixed_point_read)       \
  X(SumSquares, add_squares)                \
  X(GradientFactor, gradient_factor)        \
  X(AdamW, adamw)
