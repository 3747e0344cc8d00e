#include "plan/counting_group.hpp"

namespace weft::plan {
namespace {

struct NothingPending final : Handle::Pending {
  void wait() override {}
};

// Collectives are counted as on a ring.
class CountingGroup final : public Group {
 public:
  CountingGroup(int rank, int size, SentBytes& sent) : Group(rank, size), sent_(sent) {}

  Handle all_reduce(const Tensor& x) override { return count(2 * others_parts(x), {x}); }
  Handle reduce_scatter(const Tensor& x) override { return count(others_parts(x), {x}); }
  Handle all_gather(const Tensor& x) override { return count(others_parts(x), {x}); }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    int64_t bytes = 0;
    for (const Transfer& send : sends) bytes += send.tensor.bytes();
    return count(bytes, tensors_of(sends, receives));
  }

 private:
  int64_t others_parts(const Tensor& x) const { return x.bytes() - x.bytes() / size(); }
  Handle count(int64_t bytes, std::vector<Tensor> tensors) {
    if (total_ == nullptr) total_ = &sent_[name()];
    *total_ += bytes;
    return {std::make_unique<NothingPending>(), std::move(tensors)};
  }

  SentBytes& sent_;
  int64_t* total_ = nullptr;
};

}  // namespace

parallel::SizedGroupMaker counting_groups(SentBytes& sent) {
  return [&sent](int /*color*/, int rank, int size, const GroupUse& /*use*/) -> std::unique_ptr<Group> {
    if (size == 1) return make_solo_group();
    return std::make_unique<CountingGroup>(rank, size, sent);
  };
}

}  // namespace weft::plan
