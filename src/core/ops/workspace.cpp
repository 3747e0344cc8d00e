#include "core/fp8.hpp"
#include "core/hopper_plan.hpp"

namespace weft::inline core {

// Hopper's split sums. Other GEMMs take at most 32 MiB, which the planner's reserve allows for.
int64_t Matmul::workspace(const DeviceModel& device) const {
  const Matmul taken = hopper::supports(*this) ? *this : without_activation();
  if (device.architecture != hopper::kArchitecture || !hopper::supports(taken)) return 0;
  return hopper::workspace_bytes(taken, hopper::plan_gemm(taken, device.multiprocessors / 2));
}

int64_t ScaledMatmul::workspace(const DeviceModel& device) const {
  if (device.architecture != hopper::kArchitecture) return emulation_bytes(*this);
  return hopper::workspace_bytes(gemm, hopper::plan_gemm(*this, device.multiprocessors / 2));
}

int64_t AttentionBackward::workspace(const DeviceModel& device) const {
  // A CPU sums dk and dv in fp32.
  if (device.kind == DeviceKind::cpu) return dk.dtype == DType::fp32 ? 0 : 4 * (dk.size() + dv.size());
  if (device.architecture == hopper::kArchitecture && hopper::supports(*this))
    return hopper::workspace_bytes(in, hopper::attention_parts(in, device.multiprocessors));
  // Head by head, each starting on a sector: lse, delta, and with dropout each row's key.
  return (in.dropout.rate > 0 ? 16 : 8) * round_up(in.q.rows, 8) * in.heads();
}

int64_t CausalConvWgrad::workspace(const DeviceModel& device) const {
  return device.kind == DeviceKind::cpu ? 0 : ceil_div(x.rows, kGpuTokens) * dweight.bytes();
}

int64_t DeltaRule::workspace(const DeviceModel& device) const {
  return device.kind == DeviceKind::cpu ? 0 : in.gpu_workspace();
}

// Besides, the gradients of U's right-hand side and of the states, and fp32 sums for dq and dk.
int64_t DeltaRuleBackward::workspace(const DeviceModel& device) const {
  return device.kind == DeviceKind::cpu ? 0 : in.gpu_workspace() + bytes_in(dv, states) + 8 * dq.size();
}

// Each carry's fp32 row and its id.
int64_t LookupBackward::workspace(const DeviceModel& device) const {
  return device.kind == DeviceKind::cpu ? 0 : 4 * gpu_lookup_carries(dy.rows) * (round_up(dy.cols, 4) + 1);
}

// Each row's loss, in fp64.
int64_t CrossEntropy::workspace(const DeviceModel& device) const {
  return device.kind == DeviceKind::cpu ? 0 : (z_loss ? 16 : 8) * logits.rows;
}

}  // namespace weft::inline core
