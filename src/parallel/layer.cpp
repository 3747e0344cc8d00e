#include "parallel/layer.hpp"

#include <utility>

namespace weft::parallel {
namespace {

// Each piece lets go of its tensors as soon as it has run.
void run_all(std::vector<std::function<void()>>& list) {
  for (auto& work : list) std::exchange(work, nullptr)();
  list.clear();
}

}  // namespace

void WgradQueue::add(std::function<void()> work) {
  work_.push_back(std::move(work));
  if (!defers_) run();
}

void WgradQueue::add_urgent(std::function<void()> work) {
  urgent_work_.push_back(std::move(work));
  if (!defers_) run();
}

void WgradQueue::run_urgent() { run_all(urgent_work_); }

void WgradQueue::run() {
  run_urgent();
  run_all(work_);
}

}  // namespace weft::parallel
