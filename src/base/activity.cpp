#include "base/activity.hpp"

#include <fmt/core.h>

#include <atomic>
#include <deque>
#include <mutex>

namespace weft::inline base {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t kMostRecordedWaits = 1 << 18;

std::atomic<bool> progress_noted = false;

std::mutex wait_mutex;
const char* wait_call = nullptr;
const char* wait_group = nullptr;

bool timing = false;
std::deque<std::pair<Clock::time_point, double>> recorded_waits;

void set_wait(const char* call, const char* group) {
  const std::lock_guard guard(wait_mutex);
  wait_call = call;
  wait_group = group;
}

}  // namespace

void note_progress() { progress_noted.store(true, std::memory_order_relaxed); }
bool take_progress() { return progress_noted.exchange(false, std::memory_order_relaxed); }

Waiting::Waiting(const char* call, const char* group)
    : timed_(timing && group != nullptr), since_(Clock::now()) {
  set_wait(call, group);
}

Waiting::~Waiting() {
  set_wait(nullptr, nullptr);
  note_progress();
  if (timed_) record_wait(Seconds(Clock::now() - since_).count());
}

void Waiting::rename(const char* call, const char* group) { set_wait(call, group); }

Wait wait_in(const char* call, const char* group) {
  if (group == nullptr) return {call, false};
  return {fmt::format("{} of the {} group", call, group), true};
}

Wait current_wait() {
  const std::lock_guard guard(wait_mutex);
  return wait_call == nullptr ? Wait{} : wait_in(wait_call, wait_group);
}

void time_waits(bool on) { timing = on; }
bool timing_waits() { return timing; }

void record_wait(double seconds) {
  if (recorded_waits.size() == kMostRecordedWaits) recorded_waits.pop_front();
  recorded_waits.emplace_back(Clock::now(), seconds);
}

double take_waits(double seconds) {
  const Clock::time_point now = Clock::now();
  double total = 0;
  for (const auto& [end, length] : recorded_waits) {
    if (Seconds(now - end).count() < seconds) total += length;
  }
  recorded_waits.clear();
  return total;
}

}  // namespace weft::inline base
