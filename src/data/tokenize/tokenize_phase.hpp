// A long stretch of work on every rank. It runs on a thread of its own, while the main threads keep in touch:
// they show the progress, calm the watchdog, and agree on the first error.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "data/tokenize/tokenize_rank.hpp"
#include "job/job.hpp"

namespace weft::data {

struct PhaseFailure {
  InputPlace place = 0;
  bool bad_input = false;
  std::string message;
};

struct PhaseResult {
  std::optional<PhaseFailure> failure;
  int64_t reused_parts = 0;

  void raise_failure() const;
};

// All ranks call it, and get the same result. No progress is shown for an empty `activity`, and no share of
// the whole for 0 `total_bytes`.
PhaseResult run_phase(job::Job& job, const std::string& activity, int64_t total_bytes,
                      const std::function<void(RankProgress&)>& work);
// A phase in which only rank 0 works. All ranks throw its error.
void on_leader(job::Job& job, const std::function<void()>& work);

}  // namespace weft::data
