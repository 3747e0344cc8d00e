#include "model/trace/counting_device.hpp"

#include <cstring>
#include <numeric>
#include <type_traits>

#include "base/assert.hpp"

namespace weft::model {
namespace {

// Under skewed routing, this many ranks send all their tokens to this one. That fills more than two pools.
constexpr int64_t kSkewedSenders = 3;

class ImaginedMemory final : public MemorySource {
 public:
  explicit ImaginedMemory(DeviceKind kind) : kind_(kind) {}

  std::span<std::byte> grow(int64_t bytes) override {
    constexpr int64_t kFirstAddress = int64_t{1} << 32;
    constexpr int64_t kMostBytes = int64_t{1} << 60;
    if (bytes > kMostBytes - held_bytes_) return {};
    if (!contiguous()) bytes = gpu_span_bytes(bytes, held_bytes_);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is ever read or written there.
    auto* begin = reinterpret_cast<std::byte*>(kFirstAddress + held_bytes_);
    held_bytes_ += bytes;
    return {begin, static_cast<size_t>(bytes)};
  }
  bool contiguous() const override { return kind_ == DeviceKind::cpu; }

 private:
  DeviceKind kind_;
  int64_t held_bytes_ = 0;
};

// In fprop, dgrad and wgrad alike, the rows of a are the tokens.
TracedKernel gemm_kernel(const Matmul& call, double flops, int64_t experts) {
  const auto inverse = [](int64_t size) { return size > 0 ? 1 / static_cast<double>(size) : 0; };
  return {.kind = TracedKernel::Kind::gemm,
          .flops = flops,
          .tokens = static_cast<double>(call.a.rows) * inverse(experts),
          .inverse_widths = inverse(call.a.cols) + inverse(call.c.cols)};
}

template <class Op>
TracedKernel kernel_of(const Op& call) {
  if constexpr (requires { call.flops(1); }) return {TracedKernel::Kind::attention, call.flops(1)};
  if constexpr (requires { call.flops(); }) return {TracedKernel::Kind::gemm, call.flops()};
  return {};
}
TracedKernel kernel_of(const DequantizeNf4& /*call*/) { return {TracedKernel::Kind::on_weights}; }
TracedKernel kernel_of(const DeltaRule& call) { return {TracedKernel::Kind::delta_rule, call.flops()}; }
TracedKernel kernel_of(const DeltaRuleBackward& call) {
  return {TracedKernel::Kind::delta_rule, call.flops()};
}
TracedKernel kernel_of(const Matmul& call) { return gemm_kernel(call, call.flops(), 1); }
TracedKernel kernel_of(const GroupedMatmul& call) {
  return gemm_kernel(call.all, call.flops(), call.experts());
}
TracedKernel kernel_of(const ScaledMatmul& call) {
  // As the same GEMM has its a outside FP8.
  Matmul gemm = call.gemm;
  if (call.is_wgrad()) gemm.a = Tensor::borrow(nullptr, DType::bf16, call.depth(), gemm.a.rows);
  TracedKernel kernel = gemm_kernel(gemm, call.flops(), call.experts());
  kernel.kind = TracedKernel::Kind::fp8_gemm;
  return kernel;
}

// Of a pass of its own, which is what it costs where no kernel fuses it.
int64_t activation_bytes(const Matmul& call) {
  return call.has_activation() ? bytes_in(call.c, call.activated) + 2 * call.preactivation.bytes() : 0;
}
int64_t activation_bytes(const GroupedMatmul& call) { return activation_bytes(call.all); }
int64_t activation_bytes(const ScaledMatmul& call) { return activation_bytes(call.gemm); }

}  // namespace

CountingDevice::CountingDevice(DeviceModel model, const parallel::MeshShape& mesh, int rank, CallLog* log)
    : Device(std::make_unique<ImaginedMemory>(model.kind)),
      model_(model),
      expert_ranks_(mesh.ep),
      expert_rank_(parallel::place_of(rank, mesh).dp % mesh.ep),
      log_(log) {}

template <class Op>
void CountingDevice::count(const Op& call) {
  Tensor workspace;
  if constexpr (requires { call.workspace(model_); }) {
    if (const int64_t bytes = call.workspace(model_); bytes > 0)
      workspace = allocate(DType::fp32, 1, bytes / 4, Purpose::workspace);
  }
  note(kernel_of(call), call.bytes());
  if constexpr (requires { activation_bytes(call); }) {
    if (const int64_t bytes = activation_bytes(call); bytes > 0)
      note({TracedKernel::Kind::activation_of_gemm}, bytes);
  }
  if constexpr (std::is_same_v<Op, SortByExpert>) sorted_rows_ = call.slots.size();
}

#define WEFT_DEFINE(Op, name) \
  void CountingDevice::name(const Op& call) { count(call); }
WEFT_OPS(WEFT_DEFINE)
#undef WEFT_DEFINE

void CountingDevice::note(TracedKernel kernel, int64_t bytes) {
  kernel.bytes = static_cast<double>(bytes);
  if (log_ != nullptr) log_->emplace_back(kernel);
  note_memory();
}

void CountingDevice::note_memory() {
  std::array<int64_t, kPurposes> used{};
  for (size_t i = 0; i < kPurposes; ++i) used.at(i) = allocator().used_bytes(static_cast<Purpose>(i));
  if (const int64_t sum = std::reduce(used.begin(), used.end()); sum > fullest_sum_) {
    fullest_sum_ = sum;
    fullest_ = used;
  }
}

void CountingDevice::download(const Tensor& from, void* host) {
  if (from.dtype != DType::fp32) std::memset(host, 0, from.bytes());
}

void CountingDevice::download_while(const Tensor& from, void* host, const std::function<void()>& meanwhile) {
  if (from.dtype != DType::i32) return meanwhile();
  WEFT_ASSERT(from.rows == expert_ranks_);
  download(from, host);
  const int64_t experts = from.cols - 1;
  auto* offsets = static_cast<int32_t*>(host);
  for (int sender = 0; sender < expert_ranks_; ++sender, offsets += from.cols) {
    const bool skews = choice_ == ExpertChoice::skewed &&
                       (sender - expert_rank_ + expert_ranks_) % expert_ranks_ < kSkewedSenders;
    const Range chosen = skews ? part_of(experts, expert_ranks_, expert_rank_) : Range{0, experts};
    for (int64_t i = 0; i < chosen.size(); ++i) {
      // Each sender's leftover rows start where the last one's ended, so that few tokens are even too.
      const int64_t expert = chosen.begin + (i + sender * sorted_rows_) % chosen.size();
      offsets[expert + 1] = static_cast<int32_t>(part_of(sorted_rows_, chosen.size(), i).size());
    }
    std::partial_sum(offsets, offsets + from.cols, offsets);
  }
  meanwhile();
}

}  // namespace weft::model
