// data.skip: the batches that a run passes over.
#pragma once

#include <vector>

#include "options/options.hpp"
#include "run/state/run_state.hpp"

namespace weft::run {

// Making one sorts the ranges, after which a step costs a binary search.
class SkipList {
 public:
  SkipList(std::vector<options::StepRange> ranges, int64_t global_batch);

  // Moves the data position past the skipped batches that would come next.
  void pass_over(Progress& progress) const;
  // The step and the data position as they will be after `step`.
  Progress advanced_to(int64_t step, Progress progress) const;

 private:
  // The first range that does not lie wholly before the next batch.
  std::vector<options::StepRange>::const_iterator next_range(const Progress& progress) const;

  std::vector<options::StepRange> ranges_;  // In order, and neither overlapping nor touching.
  int64_t global_batch_;
};

}  // namespace weft::run
