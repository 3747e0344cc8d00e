// The processes of one launch, and the small host-side agreements between them. Every call but `abort` is
// made by all ranks together, and returns when it is done.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/group.hpp"

namespace weft {

struct Seat {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // Among the ranks of this node.
  int local_size = 1;
  std::vector<int> nodes{0};  // For each rank, a number that the ranks of its node share.
  int cores = 1;              // This rank's share.
  bool on_terminal = false;   // Standard error ends up on one.
};

class Job {
 public:
  explicit Job(Seat seat) : seat_(std::move(seat)) {}
  virtual ~Job() = default;
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Seat& seat() const { return seat_; }
  int rank() const { return seat_.rank; }
  int size() const { return seat_.size; }
  bool leads() const { return seat_.rank == 0; }

  virtual void barrier() = 0;
  // Rank 0's bytes.
  virtual std::string broadcast(std::string bytes) = 0;
  // Every rank's bytes on rank 0, and nothing on the others.
  virtual std::vector<std::string> gather(const std::string& bytes) = 0;
  virtual std::vector<std::string> all_gather(const std::string& bytes) = 0;
  virtual std::vector<double> maximum(std::vector<double> values) = 0;
  virtual int64_t sum(int64_t value) = 0;
  // A `GroupMaker` for tensors in host memory.
  virtual std::unique_ptr<Group> split(int color, int key) = 0;

  // Ends all ranks. However many of them call it, standard error gets one message.
  [[noreturn]] virtual void abort(int status, const std::string& message) = 0;

 private:
  Seat seat_;
};

// A job of this process alone.
std::unique_ptr<Job> make_solo_job(const Seat& seat = {});

}  // namespace weft
