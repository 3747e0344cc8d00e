#include "model/trace/counting_device.hpp"

#include <bit>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <utility>

#include "base/assert.hpp"
#include "model/moe/router.hpp"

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
TracedKernel kernel_of(const Matmul& call) { return gemm_kernel(call, call.flops(), 1); }
TracedKernel kernel_of(const GroupedMatmul& call) {
  return gemm_kernel(call.all, call.flops(), call.experts());
}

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
  // A GEMM's activation counts as a pass of its own, also where a kernel would fuse it.
  if constexpr (std::is_same_v<Op, Matmul>) run_activation_of(call);
  if constexpr (std::is_same_v<Op, GroupedMatmul>) run_activation_of(call.all);
  if constexpr (std::is_same_v<Op, RouteSums>)
    report_ = {call.sums.rows, call.probabilities.cols, call.experts.size()};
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
  std::memset(host, 0, from.bytes());
  if (report_.experts == 0) return;
  const auto [sequences, experts, rows] = std::exchange(report_, {});
  const RoutingReport parts(sequences, expert_ranks_, experts, rows);
  WEFT_ASSERT(from.size() == parts.choices.end);
  float* counts = static_cast<float*>(host) + parts.rank_sums.begin;
  float* choice = static_cast<float*>(host) + parts.choices.begin;
  for (int sender = 0; sender < expert_ranks_; ++sender, counts += parts.rank_sums.size() / expert_ranks_) {
    const bool skews = choice_ == ExpertChoice::skewed &&
                       (sender - expert_rank_ + expert_ranks_) % expert_ranks_ < kSkewedSenders;
    const Range chosen = skews ? part_of(experts, expert_ranks_, expert_rank_) : Range{0, experts};
    for (int64_t i = 0; i < chosen.size(); ++i) {
      // Each sender's leftover rows start where the last one's ended, so that few tokens are even too.
      const auto expert = static_cast<int32_t>(chosen.begin + (i + sender * rows) % chosen.size());
      const int64_t assigned = part_of(rows, chosen.size(), i).size();
      counts[expert] = static_cast<float>(assigned);
      if (sender == expert_rank_) choice = std::fill_n(choice, assigned, std::bit_cast<float>(expert));
    }
  }
}

}  // namespace weft::model
