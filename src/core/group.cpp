#include "core/group.hpp"

#include <exception>

#include "base/error.hpp"

namespace weft::inline core {
namespace {

class SoloGroup final : public Group {
 public:
  SoloGroup() : Group(0, 1) {}
  Handle all_reduce(const Tensor& /*x*/) override { return {}; }
  Handle reduce_scatter(const Tensor& /*x*/) override { return {}; }
  Handle all_gather(const Tensor& /*x*/) override { return {}; }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    WEFT_ASSERT(sends.empty() && receives.empty());
    return {};
  }
};

}  // namespace

Handle::Handle(std::unique_ptr<Pending> pending, std::vector<Tensor> tensors)
    : state_(std::make_unique<State>(State{std::move(pending), std::move(tensors)})) {}

Handle& Handle::operator=(Handle&& other) noexcept {
  drop();
  state_ = std::move(other.state_);
  return *this;
}

void Handle::drop() noexcept {
  if (!state_) return;
  WEFT_ASSERT(std::uncaught_exceptions() > 0);
  // After an error the peers may never answer. The job is about to end, so the call keeps its memory.
  [[maybe_unused]] const State* abandoned = state_.release();
}

void Handle::wait() {
  if (!state_) return;
  state_->pending->wait();
  state_.reset();
}

Tensor Group::own_part(const Tensor& whole) const {
  WEFT_ASSERT(whole.size() % size_ == 0);
  return whole.flat().slice_cols(part_of(whole.size(), size_, rank_));
}

std::unique_ptr<Group> make_solo_group() { return std::make_unique<SoloGroup>(); }

std::vector<Tensor> tensors_of(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) {
  std::vector<Tensor> tensors;
  for (const auto* list : {&sends, &receives}) {
    for (const Transfer& transfer : *list) tensors.push_back(transfer.tensor);
  }
  return tensors;
}

}  // namespace weft::inline core
