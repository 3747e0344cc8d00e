#include "plan/counting_device.hpp"

#include <cstring>
#include <numeric>
#include <vector>

#include "base/error.hpp"

namespace weft::plan {
namespace {

// Their tokens fill more than two pools.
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

Tensor without_owner(Tensor tensor) {
  tensor.owner.reset();
  return tensor;
}

}  // namespace

CountingDevice::CountingDevice(DeviceModel model, int expert_rank)
    : Device(std::make_unique<ImaginedMemory>(model.kind)), model_(model), expert_rank_(expert_rank) {}

void CountingDevice::look() {
  std::array<int64_t, kPurposes> used{};
  for (size_t i = 0; i < kPurposes; ++i) used.at(i) = allocator().used_bytes(static_cast<Purpose>(i));
  if (const int64_t sum = std::reduce(used.begin(), used.end()); sum > fullest_sum_) {
    fullest_sum_ = sum;
    fullest_ = used;
  }
}

void CountingDevice::look_with_workspace(int64_t bytes) {
  const Tensor workspace = bytes > 0 ? allocate(DType::fp32, 1, bytes / 4, Purpose::workspace) : Tensor{};
  look();
}

void CountingDevice::count(const RouteSums& call) {
  sequence_sums_ = without_owner(call.sums);
  choices_ = without_owner(call.experts);
}

void CountingDevice::download(const Tensor& from, void* host) {
  std::memset(host, 0, from.bytes());
  if (!sequence_sums_) return;
  write_report(from, static_cast<std::byte*>(host));
  sequence_sums_ = {};
}

// As `Router::forward` lays it out: the sequences' sums, a row like theirs for each expert rank, and the
// choices.
void CountingDevice::write_report(const Tensor& report, std::byte* host) const {
  WEFT_ASSERT(sequence_sums_.data == report.data);
  const int64_t experts = sequence_sums_.cols / 2;
  const int64_t rows = choices_.size();
  const int64_t senders = (report.size() - sequence_sums_.size() - rows) / sequence_sums_.cols;
  const Range held = part_of(experts, senders, expert_rank_);

  std::vector<float> counts(senders * 2 * experts);
  std::vector<int32_t> choices;
  for (int64_t sender = 0; sender < senders; ++sender) {
    const bool skews =
        choice_ == ExpertChoice::skewed && (sender - expert_rank_ + senders) % senders < kSkewedSenders;
    const Range chosen = skews ? held : Range{0, experts};
    for (int64_t i = 0; i < chosen.size(); ++i) {
      // Each sender's leftover rows start where the last one's ended, so that few tokens are even too.
      const int64_t expert = chosen.begin + (i + sender * rows) % chosen.size();
      const int64_t count = part_of(rows, chosen.size(), i).size();
      counts[sender * 2 * experts + expert] = static_cast<float>(count);
      if (sender == expert_rank_) choices.insert(choices.end(), count, static_cast<int32_t>(expert));
    }
  }
  std::memcpy(host + sequence_sums_.bytes(), counts.data(), counts.size() * sizeof(float));
  if (rows > 0) std::memcpy(host + report.bytes() - choices_.bytes(), choices.data(), choices_.bytes());
}

}  // namespace weft::plan
