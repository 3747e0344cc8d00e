#include "core/timeline.hpp"

#include <exception>
#include <optional>

namespace weft::inline core {
namespace {

class TracedCall final : public Handle::Pending {
 public:
  TracedCall(Timeline& timeline, std::string name, const std::function<Handle()>& post)
      : timeline_(timeline),
        name_(std::move(name)),
        transfer_(std::in_place, &timeline, "transfer", name_),
        handle_(post()) {}

  void wait() override {
    {
      const Span waiting(&timeline_, "wait", "wait for " + name_);
      handle_.wait();
    }
    transfer_.reset();
  }

 private:
  Timeline& timeline_;
  std::string name_;
  std::optional<Span> transfer_;
  Handle handle_;
};

class TracedGroup final : public Group {
 public:
  TracedGroup(std::unique_ptr<Group> inner, Timeline& timeline, std::string name)
      : Group(inner->rank(), inner->size()),
        inner_(std::move(inner)),
        timeline_(timeline),
        name_(std::move(name)) {}

  void connect(const Peers& peers) override { inner_->connect(peers); }
  Handle all_reduce(const Tensor& x) override {
    return record("all_reduce", [&] { return inner_->all_reduce(x); });
  }
  Handle reduce_scatter(const Tensor& x) override {
    return record("reduce_scatter", [&] { return inner_->reduce_scatter(x); });
  }
  Handle all_gather(const Tensor& x) override {
    return record("all_gather", [&] { return inner_->all_gather(x); });
  }
  Handle exchange(const std::vector<Transfer>& sends, const std::vector<Transfer>& receives) override {
    const char* call = sends.empty() ? "receive" : receives.empty() ? "send" : "exchange";
    return record(call, [&] { return inner_->exchange(sends, receives); });
  }

 private:
  Handle record(const char* call, const std::function<Handle()>& post) {
    return {std::make_unique<TracedCall>(timeline_, name_ + " " + call, post), {}};
  }

  std::unique_ptr<Group> inner_;
  Timeline& timeline_;
  std::string name_;
};

}  // namespace

void Timeline::start() {
  device_.synchronize();
  origin_ = device_.record_event();
}

std::vector<Timeline::Entry> Timeline::take() {
  device_.synchronize();
  std::vector<Entry> entries;
  entries.reserve(marked_.size());
  for (const Marked& one : marked_) {
    entries.push_back(
        {one.category, one.name, one.start->seconds_after(*origin_), one.end->seconds_after(*origin_)});
  }
  marked_.clear();
  return entries;
}

Span::Span(Timeline* timeline, std::string category, std::string name) : timeline_(timeline) {
  if (timeline == nullptr || !timeline->running()) return;
  entry_ = {std::move(category), std::move(name), timeline->device_.record_event()};
}

Span::~Span() {
  if (!entry_.start || !timeline_->running() || std::uncaught_exceptions() > 0) return;
  entry_.end = timeline_->device_.record_event();
  timeline_->marked_.push_back(std::move(entry_));
}

std::unique_ptr<Group> traced(std::unique_ptr<Group> group, Timeline& timeline, std::string name) {
  return std::make_unique<TracedGroup>(std::move(group), timeline, std::move(name));
}

}  // namespace weft::inline core
