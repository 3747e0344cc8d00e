// Watches over a running job: for signals, the time limit, ranks that hang, and ranks that are slow.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "job/job.hpp"
#include "run/watch/slow_ranks.hpp"
#include "run/watch/time_limit.hpp"

namespace weft::run {

// Why a run saves and ends before its last step. Of several reasons, the last in this list counts.
enum class Halt : uint8_t { none, time_limit, signal, request, changed_data };

struct RankState {
  int64_t held_bytes = 0;
  double seconds_since_save = 0;  // The ranks' clocks differ, so they decide together when a save is due.
  bool is_saving = false;
};

struct Agreement {
  Halt halt = Halt::none;
  RankState largest;  // Field by field.
};

// Every call is made by all ranks together, and gives them all the same answer.
class Supervisor {
 public:
  // From here on, a wait of that long without progress ends the job. Rank 0 calls `warn` with the text
  // of a finding that does not end it.
  Supervisor(job::Job& job, double timeout_seconds, std::function<void(const std::string&)> warn);

  // Before the first step, since parallel.auto chooses the layout only when the model has been opened.
  void set_layout(const parallel::MeshShape& mesh, int64_t global_batch) {
    slow_ranks_.set_layout(mesh, global_batch);
  }
  // Once after each step, as it ends, with this rank's time for it. It waits for nobody.
  void note_step(double seconds);
  // The one collective of the hosts between two steps, or two rounds of a validation. `seen` is a reason that
  // this rank has found. `save_seconds` is how long the last save took from start to end, or 0 if
  // there was none.
  Agreement agree(Halt seen, double save_seconds, const RankState& state);

 private:
  bool out_of_time(double save_seconds);

  job::Job& job_;
  std::function<void(const std::string&)> warn_;
  SlowRanks slow_ranks_;
  std::optional<TimeLimit> time_limit_;  // On rank 0.
  bool stepped_ = false;
  Halt announced_ = Halt::none;
  std::chrono::steady_clock::time_point polled_at_ = std::chrono::steady_clock::now();
  double last_gap_seconds_ = 0;  // Between two polls.
  double stretch_seconds_ = 0;   // What the next gap may take.
};

}  // namespace weft::run
