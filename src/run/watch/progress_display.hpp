// A run's progress on standard error: a live bar on a terminal, and plain lines in a log.
#pragma once

#include <chrono>
#include <cstdint>

namespace weft::run {

class ProgressDisplay {
 public:
  // The peak is the rate at which the model's arithmetic would keep all devices busy. Zero is unknown.
  ProgressDisplay(int64_t steps_done, int64_t last_step, int64_t total_steps, bool live,
                  double peak_tokens_per_second);

  void show(int64_t step, double loss, double tokens_per_second);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t first_step_, last_step_, total_steps_;
  bool live_;
  double peak_tokens_per_second_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point shown_;
};

}  // namespace weft::run
