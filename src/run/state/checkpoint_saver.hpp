// Takes one save at a time from its start to its commit, beside the training.
//
// Each rank writes its shard on a thread. When all are done, rank 0 gathers their tables and commits, on a
// thread too. Only the training thread talks to other ranks, so all ranks make every call, and all fail
// together.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <future>

#include "io/checkpoint/checkpoint_folder.hpp"
#include "run/state/state_copy.hpp"

namespace weft::run {

class CheckpointSaver {
 public:
  // Turns the staging folder into a checkpoint, given the shards' tables. Runs on rank 0, on any thread.
  using Commit = std::function<void(const std::vector<std::string>&)>;

  CheckpointSaver(job::Job& job, io::CheckpointFolder folder) : job_(job), folder_(std::move(folder)) {}
  // Gives up a save that still needs other ranks.
  ~CheckpointSaver();
  CheckpointSaver(const CheckpointSaver&) = delete;
  CheckpointSaver& operator=(const CheckpointSaver&) = delete;

  // Decides whether saves go through a copy. The first save that does not wait calls it at the latest.
  void prepare(const engine::ModelState& state);
  bool prepared() const { return prepared_; }

  // Rank 0 writes the shard `first_shard`.
  void start(const engine::ModelState& state, int64_t step, Commit commit, bool waits,
             int64_t first_shard = 0);
  bool is_busy() const;  // This rank's.
  void poll(bool any_is_busy);
  void finish();
  double last_seconds() const { return last_seconds_; }

 private:
  using Clock = std::chrono::steady_clock;
  enum class Phase : uint8_t { idle, writing, committing };

  struct Outcome {
    std::string table;
    std::string error;
    double seconds = 0;
  };

  static Outcome attempt(const std::function<std::string()>& work, Clock::time_point started = Clock::now());
  void end_writing();
  void end_committing();
  void check(const Outcome& outcome);

  job::Job& job_;
  io::CheckpointFolder folder_;
  bool prepared_ = false;
  std::unique_ptr<StateCopy> copy_;
  double last_seconds_ = 0;

  // Of the pending save.
  Phase phase_ = Phase::idle;
  int64_t step_ = 0;
  Commit commit_;
  double seconds_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::future<Outcome> task_;
};

}  // namespace weft::run
