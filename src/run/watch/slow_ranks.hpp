// Finds the ranks whose own work steadily takes longer than that of others.
#pragma once

#include <string>
#include <vector>

#include "job/job.hpp"
#include "options/options.hpp"

namespace weft::run {

class SlowRanks {
 public:
  SlowRanks(job::Job& job, const options::Options& options);
  ~SlowRanks() noexcept(false);
  SlowRanks(const SlowRanks&) = delete;
  SlowRanks& operator=(const SlowRanks&) = delete;

  // Before the first step, if the layout has been chosen since.
  void set_layout(const options::Options& options);
  // All ranks call it as a step ends. Now and then it starts to send their times to rank 0.
  void note_step(double seconds);
  // After the next collective, by when those have arrived. Rank 0 gets at most one finding for each rank in a
  // job.
  std::vector<std::string> take_findings();

 private:
  // times[rank][sample]
  std::vector<std::string> judge(const std::vector<std::vector<double>>& times);

  job::Job& job_;
  std::vector<std::vector<int>> classes_;  // Of ranks with equal work.
  bool spreads_experts_ = false;
  int64_t steps_ = 0;
  std::vector<double> samples_;
  std::unique_ptr<Group> everyone_;
  std::vector<std::vector<double>>
      times_;  // On their way. Rank 0 has every rank's, and the others their own.
  Handle sending_;
  std::vector<double> first_ratios_;  // Of each rank's time to the usual one, when they were first compared.
  std::vector<bool> reported_;
};

}  // namespace weft::run
