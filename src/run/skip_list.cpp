#include "run/skip_list.hpp"

#include <algorithm>

namespace weft::run {
namespace {

int64_t next_batch_of(const Progress& progress) { return progress.step + 1 + progress.batches_skipped; }

}  // namespace

SkipList::SkipList(std::vector<options::StepRange> ranges, int64_t global_batch)
    : global_batch_(global_batch) {
  std::ranges::sort(ranges, {}, &options::StepRange::first);
  for (const options::StepRange& range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

std::vector<options::StepRange>::const_iterator SkipList::next_range(const Progress& progress) const {
  return std::ranges::lower_bound(ranges_, next_batch_of(progress), {}, &options::StepRange::last);
}

void SkipList::pass_over(Progress& progress) const {
  const auto range = next_range(progress);
  if (range == ranges_.end() || range->first > next_batch_of(progress)) return;
  const int64_t batches = range->last - next_batch_of(progress) + 1;
  progress.batches_skipped += batches;
  progress.sequences_taken += batches * global_batch_;
}

Progress SkipList::advanced_to(int64_t step, Progress progress) const {
  while (progress.step < step) {
    pass_over(progress);
    int64_t steps = step - progress.step;
    if (const auto range = next_range(progress); range != ranges_.end())
      steps = std::min(steps, range->first - next_batch_of(progress));
    progress.step += steps;
    // A run that is too long ever to end must not overflow the count.
    progress.sequences_taken +=
        std::min(steps, (INT64_MAX / 2 - progress.sequences_taken) / global_batch_) * global_batch_;
  }
  return progress;
}

}  // namespace weft::run
