// Ends a job in which no rank has made progress for too long, and says whose fault it is.
//
// Each rank has a thread that counts the time since its last `note_progress`. When that nears the limit, it
// asks all ranks for a heartbeat: one that still makes progress excuses the wait of all others. Otherwise
// the first rank that answers speaks for the job.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/activity.hpp"
#include "job/job.hpp"

namespace weft::job {

// How a rank is doing, as it tells the watchdog of another.
struct Heartbeat {
  double idle_seconds = 0;
  bool watches = false;  // Its own watchdog is running.
  bool waits_for_others = false;
  std::array<char, 86> waits_in{};
};

class Watchdog {
 public:
  explicit Watchdog(Job& job) : job_(job) {}
  ~Watchdog() { stop(); }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  // Starts it, or sets another limit.
  void watch(double seconds);
  void stop();
  // From now on it ends the job at the device's first failure. Call it with null before the device goes.
  void watch_device(DeviceProbe* probe);
  // Reading settings and tokenizing take long and vary widely, so until this call, using the CPU counts as
  // progress. It must come before a GPU can wait for other ranks, since a host that is held in a launch
  // spins.
  void end_start_up() { starting_ = false; }

  // For any thread: this rank's heartbeat, and the place for another's.
  Heartbeat own_answer() const;
  void receive(int rank, const Heartbeat& answer);

 private:
  using Answers = std::map<int, Heartbeat>;

  void patrol();
  // Lets a moment pass. False once the watchdog is stopped.
  bool tick();
  void look_at_device();
  // Returns when all have answered, or their time is up.
  Answers request_heartbeats(const std::vector<int>& ranks);
  double answer_seconds() const;
  double suspicious_seconds() const;

  Job& job_;
  std::atomic<double> limit_ = 0;
  std::atomic<bool> starting_ = true;
  std::atomic<double> idle_ = 0;  // Since this rank's last progress.

  // These belong to the thread.
  double quiet_ = 0;  // Since the last progress that it knows of, on any rank.
  double awake_ = 0;  // A clock that stands still while the process is suspended.
  double cpu_seconds_ = 0;
  std::chrono::steady_clock::time_point ticked_at_;

  std::mutex probe_mutex_;
  DeviceProbe* probe_ = nullptr;
  std::future<Wait> asking_;  // On a thread of its own, in case the driver does not answer.
  mutable std::mutex holdup_mutex_;
  Wait holdup_;

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  Answers answers_;
  std::thread thread_;
};

}  // namespace weft::job
