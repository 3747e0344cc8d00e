// Rounding to e4m3 by Hopper's instruction. By hand it takes so many that they, and not memory, set the pace.
#include "cuda/kernels/common/quantize.cuh"
#include "cuda/kernels/sm90/launchers.hpp"

namespace weft::cuda::sm90 {
namespace {

// It saturates where `to_e4m3` gives NaN, but no scaled value is that large.
struct RoundingByCvt {
  static constexpr int kResidentBlocks = 2;
  static WEFT_DEVICE uint32_t pair(float low, float high) {
    uint16_t codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    return codes;
  }
};

}  // namespace

void quantize(const Queue& queue, const Quantize& call) { fp8::quantize<RoundingByCvt>(queue, call); }

}  // namespace weft::cuda::sm90
