// What this process is doing, for the watchdog and for finding slow ranks.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace weft::inline base {

// Tells the watchdog that work is getting done. It costs a few nanoseconds, and any thread may call it.
void note_progress();
// True if there was a note since the last call.
bool take_progress();

// While it lives, the main thread waits in `call`: for the other ranks of `group`, or for its own device if
// that is null. Both are string literals. Waits do not nest.
class Waiting {
 public:
  Waiting(const char* call, const char* group);
  ~Waiting();
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

  void rename(const char* call, const char* group);

 private:
  bool timed_;
  std::chrono::steady_clock::time_point since_;
};

struct Wait {
  std::string what;  // "all_reduce of the tp group", or empty if the main thread is not waiting.
  bool for_others = false;
};
Wait current_wait();
// Of the other ranks of `group`, or of the device itself if that is null.
Wait wait_in(const char* call, const char* group);

// A device that works behind the host's back, as other threads see it. The host may be held in any launch,
// where it can neither look for errors nor say what it waits for.
class DeviceProbe {
 public:
  virtual ~DeviceProbe() = default;
  // The error of a call that failed after it was queued, and so will never finish. Empty if there is none.
  virtual std::string failure() = 0;
  // What holds up the queued work, if anything. It asks the driver, which may not answer.
  virtual Wait holdup() = 0;
};

// The time lost to other ranks. It is recorded only on request, since that costs a GPU two events for each
// wait. These calls belong to the main thread.
void time_waits(bool on);
bool timing_waits();
void record_wait(double seconds);
// The sum of the waits recorded in the last `seconds`. It forgets all of them.
double take_waits(double seconds);

}  // namespace weft::inline base
