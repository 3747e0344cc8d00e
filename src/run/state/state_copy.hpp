// A rank's share of a checkpoint in host memory, from where it is written while training goes on.
#pragma once

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "engine/state_transfer.hpp"
#include "job/job.hpp"

namespace weft::run {

class StateCopy {
 public:
  // All ranks call it. Null on a rank whose node has no room for the copies of all its ranks.
  static std::unique_ptr<StateCopy> reserve(job::Job& job, const engine::ModelState& state);

  // Takes over a mapping, and makes its pages resident in the background.
  StateCopy(void* mapping, int64_t bytes);
  ~StateCopy();
  StateCopy(const StateCopy&) = delete;
  StateCopy& operator=(const StateCopy&) = delete;

  void take(const engine::ModelState& state);
  // For any thread. Fails soon after `cancelled` is set.
  void write(io::ShardWriter& shard, const std::atomic<bool>& cancelled) const;

 private:
  void stop_touching();

  float* values_;
  int64_t bytes_;
  std::vector<io::PiecePlace> places_;
  std::atomic<bool> touching_ = true;
  std::thread toucher_;
};

}  // namespace weft::run
