// Keeps two writers out of one run folder, and carries `weft stop`'s request to the job that holds it.
//
// File locks cannot be relied on between nodes, so each holder keeps a record, RUN/.lock-NAME, which it
// changes every few seconds. NAME is random and never used again: removing a dead holder's record cannot harm
// a new holder, and a request, RUN/.stop-NAME, cannot reach a later job.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "io/files.hpp"

namespace weft::io {

class RunLock {
 public:
  // The folder must exist. Refuses one that a live job holds, and says which. A killed job is never in the
  // way, but it takes a minute to be sure of one on another host.
  explicit RunLock(const fs::path& run_folder, const std::string& command = "train");
  ~RunLock();

  // Whether `weft stop` has asked this holder to end. Cheap enough for every step. Fails if another job has
  // taken this one for dead.
  bool stop_requested();

 private:
  class Claim;
  std::unique_ptr<Claim> claim_;
  std::chrono::steady_clock::time_point looked_at_;
  bool requested_ = false;
};

// Refuses as RunLock does, but changes nothing. The folder need not exist.
void refuse_if_held(const fs::path& run_folder);

struct RunHolder {
  fs::path record;
  std::string command;      // Empty if the record cannot be understood.
  std::string description;  // "weft train (host n01, pid 4242, Slurm job 77)"
  int64_t slurm_job = 0;    // 0 for none.
};

// Changes nothing in the folder.
std::optional<RunHolder> find_live_holder(const fs::path& run_folder);
// The Slurm job of the last holder that trained, or 0. Slurm may be about to start it again.
int64_t last_slurm_job(const fs::path& run_folder);

void request_stop(const RunHolder& holder);

enum class Ending : uint8_t { obeyed, before_request, died };
// Call it after request_stop.
Ending wait_for_end(const RunHolder& holder);

}  // namespace weft::io
