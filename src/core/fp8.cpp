#include "core/fp8.hpp"

namespace weft::inline core {
namespace {

// Rows start on a cache line, so that no line of a GEMM's tile straddles two.
Fp8Matrix allocate_fp8(Device& device, int64_t rows, int64_t cols, int64_t scales, Purpose purpose) {
  return {device.allocate(DType::e4m3, rows, round_up(cols, 128), purpose).slice_cols({0, cols}),
          device.allocate(DType::fp32, 1, scales, purpose)};
}

}  // namespace

Quantize with_outputs(Device& device, Quantize call, bool plain, bool transposed, Purpose purpose) {
  const int64_t rows = call.x.rows, cols = call.x.cols, segments = call.segments();
  if (plain) call.plain = allocate_fp8(device, rows, cols, rows, purpose);
  if (transposed) {
    const int64_t depth =
        call.offsets ? fp8_expert_start(rows, segments) : round_up(rows / segments, kFp8Unit);
    call.transposed = allocate_fp8(device, call.blocks * cols, depth, segments * cols, purpose);
  }
  return call;
}

int64_t emulation_bytes(const ScaledMatmul& call) {
  return (call.gemm.a.rows + call.gemm.b.rows) * call.depth() * size_of(DType::bf16);
}

void emulate_scaled_matmul(Device& device, const ScaledMatmul& call) {
  const Tensor room =
      device.allocate(DType::bf16, 1, emulation_bytes(call) / size_of(DType::bf16), Purpose::workspace);
  const bool by_token = call.is_grouped_wgrad();
  Range taken;
  const auto widened = [&](const Tensor& values, const Tensor& scales) {
    taken = {taken.end, taken.end + values.rows * call.depth()};
    Tensor y = by_token ? room.slice_cols(taken).reshape(call.tokens, values.rows)
                        : room.slice_cols(taken).reshape(values.rows, values.cols);
    device.dequantize({.x = {values, scales}, .y = y, .offsets = by_token ? call.offsets : Tensor{}});
    return y;
  };
  Matmul gemm = call.gemm;
  gemm.a = widened(gemm.a, call.a_scales);
  gemm.b = widened(gemm.b, call.b_scales);
  gemm.transpose_a = by_token;
  gemm.transpose_b = !by_token;
  call.offsets ? device.matmul_group({gemm, call.offsets}) : device.matmul(gemm);
}

}  // namespace weft::inline core
