// What a run tells the outside besides its metrics file: TensorBoard's events, and alerts. Only rank 0 has
// one. A failure here is logged, and never stops the run.
#pragma once

#include <memory>
#include <string>

#include "base/json.hpp"
#include "options/options.hpp"

namespace weft::run {

class Monitor {
 public:
  // Writes and sends nothing yet.
  explicit Monitor(const options::Options& options);
  ~Monitor();

  // The run folder exists and is this job's. Hides the curves' points after `steps_done`, and sends the start
  // alert.
  void start(const options::Options& resolved, int64_t steps_done);
  // A row of metrics.jsonl. Alerts on a loss spike, an overflow, and a skipped step.
  void record(const Json& row);
  // Returns at once. For any thread.
  void alert(const std::string& text);
  // Waits a few seconds at most for the alerts that are still on their way. For any thread.
  void flush();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace weft::run
