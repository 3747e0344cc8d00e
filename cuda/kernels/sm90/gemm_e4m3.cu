#include "cuda/kernels/sm90/gemm_launch.cuh"

namespace weft::cuda::sm90 {

void gemm_in_e4m3(const Queue& queue, const GemmCall& call) {
  const Matmul& op = call.op;
  if (op.has_activation()) return launch_with_activation<e4m3>(queue, call);
  // A wgrad holds two sets of sums, which leaves registers only for the narrowest tile.
  if (call.is_split()) return launch_split<e4m3, 128>(queue, call);
  if (op.c.dtype == DType::fp32)
    return launch_to_fp32<e4m3, 128>(queue, call, planes_of(op.c, call.experts), bool{op.addend});
  if (!op.addend) return launch_rounded<e4m3, true, 256>(queue, call, {}, {op.c});
  launch_rounded<e4m3, true, 256, NoActivation, true>(queue, call, {op.addend}, {op.c});
}

}  // namespace weft::cuda::sm90
