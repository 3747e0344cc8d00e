// The processes of one launch: the small host-side agreements between them, and how they end.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/group.hpp"

namespace weft::job {

// This node's, as Slurm knows it if there is a Slurm.
std::string host_name();

struct RankInfo {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // Among the ranks of this node.
  int local_size = 1;
  std::vector<int> nodes{0};                    // For each rank, a number that the ranks of its node share.
  int cores = 1;                                // This rank's share.
  bool on_terminal = false;                     // Standard error ends up on one.
  std::vector<std::string> hosts{host_name()};  // For each rank.
};

// Collectives of the hosts. Those from `barrier` on are made by all ranks together, and return when they are
// done.
class HostGroup {
 public:
  explicit HostGroup(RankInfo rank_info) : rank_info_(std::move(rank_info)) {}
  virtual ~HostGroup() = default;
  HostGroup(const HostGroup&) = delete;
  HostGroup& operator=(const HostGroup&) = delete;

  const RankInfo& rank_info() const { return rank_info_; }
  int rank() const { return rank_info_.rank; }
  int size() const { return rank_info_.size; }
  bool leads() const { return rank_info_.rank == 0; }

  virtual void barrier() = 0;
  // Rank 0's bytes.
  virtual std::string broadcast(std::string bytes) = 0;
  // Every rank's bytes on rank 0, and nothing on the others.
  virtual std::vector<std::string> gather(const std::string& bytes) = 0;
  virtual std::vector<std::string> all_gather(const std::string& bytes) = 0;
  virtual std::vector<double> maximum(std::vector<double> values) = 0;
  virtual int64_t sum(int64_t value) = 0;
  // As a `GroupMaker`, for tensors in host memory.
  virtual std::unique_ptr<Group> split(int color, int key) = 0;
  // That of the first rank whose own is not empty.
  std::string first_message(const std::string& own);
  // Every rank's value of a plain type.
  template <class Value>
  std::vector<Value> all_gather_values(const Value& own) {
    const std::vector<std::string> all = all_gather({reinterpret_cast<const char*>(&own), sizeof own});
    std::vector<Value> values(all.size());
    for (size_t i = 0; i < all.size(); ++i) std::memcpy(&values[i], all[i].data(), sizeof own);
    return values;
  }
  int64_t sum_over_node(int64_t value);

 private:
  RankInfo rank_info_;
};

class Watchdog;

// Adds the calls that one rank makes alone: the abort protocol, and the watchdog's.
class Job : public HostGroup {
 public:
  explicit Job(RankInfo rank_info);
  ~Job() override;

  // Ends all ranks. However many of them call it, standard error gets one message.
  [[noreturn]] virtual void abort(int status, const std::string& message) = 0;
  // `abort_hook` runs on the rank that prints that message, after it and before the job ends. It may be on
  // any thread, must not call the job, and is given up after 40 s. An empty function removes it.
  using AbortHook = std::function<void(int status, const std::string& message)>;
  void on_abort(AbortHook abort_hook);

  Watchdog& watchdog();
  // For the watchdog's thread. It asks the ranks how they are, and their answers reach `Watchdog::receive`
  // later.
  virtual void request_heartbeats(const std::vector<int>& ranks) = 0;
  // As `abort`, for a rank that knows that it is the one to speak.
  [[noreturn]] virtual void end(int status, const std::string& message) = 0;

 protected:
  // Prints the message, and runs the abort hook. A second call never returns.
  void announce_end(int status, const std::string& message);

 private:
  struct Ending;

  std::unique_ptr<Ending> ending_;
  std::unique_ptr<Watchdog> watchdog_;
};

// A job of this process alone.
std::unique_ptr<Job> make_solo_job(const RankInfo& rank_info = {});

}  // namespace weft::job
