#include "model/trace/counting_group.hpp"

#include <algorithm>

namespace weft::model {
namespace {

struct LoggedWait final : Handle::Pending {
  CallLog& log;
  size_t transfer;

  explicit LoggedWait(CallLog& calls) : log(calls), transfer(calls.size() - 1) {}
  void wait() override { log.emplace_back(TracedWait{transfer}); }
};

class CountingGroup final : public Group {
 public:
  CountingGroup(int rank, int size, const parallel::GroupRole& role, int number, CallLog& log)
      : Group(rank, size), role_(role), number_(number), log_(log) {}

  Handle all_reduce(const Tensor& x) override {
    return count(Pattern::two_laps, size(), 2 * lap_bytes(x), {x});
  }
  Handle reduce_scatter(const Tensor& x) override { return all_gather(x); }
  Handle all_gather(const Tensor& x) override { return count(Pattern::one_lap, size(), lap_bytes(x), {x}); }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    int64_t bytes = 0;
    for (const Transfer& send : sends) bytes += send.tensor.bytes();
    if (sends.size() != 1 || receives.size() != 1)
      return count(Pattern::all_to_all, size(), bytes, tensors_of(sends, receives));
    // Rank 0 receives from the far end of its ring, which may be an inner one.
    const int reach = std::max(sends[0].peer, receives[0].peer) + 1;
    return count(Pattern::neighbour, 2 * reach > size() ? size() : reach, bytes, tensors_of(sends, receives));
  }

 private:
  using Pattern = TracedTransfer::Pattern;

  int64_t lap_bytes(const Tensor& x) const { return x.bytes() - x.bytes() / size(); }
  Handle count(Pattern pattern, int ranks, int64_t bytes, std::vector<Tensor> tensors) {
    log_.emplace_back(TracedTransfer{.pattern = pattern,
                                     .role = role_,
                                     .group = number_,
                                     .ranks = ranks,
                                     .sent_bytes = static_cast<double>(bytes)});
    return {std::make_unique<LoggedWait>(log_), std::move(tensors)};
  }

  parallel::GroupRole role_;
  int number_;
  CallLog& log_;
};

}  // namespace

parallel::SizedGroupMaker counting_groups(CallLog& log) {
  return [&log, made = 0](int /*color*/, int rank, int size,
                          const parallel::GroupRole& role) mutable -> std::unique_ptr<Group> {
    if (size == 1) return make_solo_group();
    return std::make_unique<CountingGroup>(rank, size, role, made++, log);
  };
}

}  // namespace weft::model
