// Finds the ranks whose own work steadily takes longer than that of others.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/job.hpp"
#include "parallel/mesh.hpp"

namespace weft::run {

class SlowRanks {
 public:
  explicit SlowRanks(job::HostGroup& job);
  ~SlowRanks() noexcept(false);
  SlowRanks(const SlowRanks&) = delete;
  SlowRanks& operator=(const SlowRanks&) = delete;

  // Before the first step.
  void set_layout(const parallel::MeshShape& mesh, int64_t global_batch);
  // All ranks call it as a step ends. Now and then it starts to send their times to rank 0.
  void note_step(double seconds);
  // After the next collective, by when those have arrived. Rank 0 gets at most one finding for each rank in a
  // job.
  std::vector<std::string> take_findings();

 private:
  // times[rank][sample]
  std::vector<std::string> judge(const std::vector<std::vector<double>>& times);

  job::HostGroup& job_;
  // The ranks with equal work, by their pipeline rank and their count of sequences.
  std::map<std::pair<int, int64_t>, std::vector<int>> classes_;
  bool spreads_experts_ = false;
  int64_t steps_ = 0;
  std::vector<double> samples_;
  std::unique_ptr<Group> everyone_;
  std::vector<std::vector<double>> times_;  // In flight: every rank's on rank 0, and elsewhere its own.
  Handle sending_;
  std::vector<double> first_ratios_;  // Of each rank's time to the usual one, when they were first compared.
  std::vector<bool> reported_;
};

}  // namespace weft::run
