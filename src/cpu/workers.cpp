// Threads claim tasks from one counter. A call waits for its tasks, never for a thread, so a worker that is
// asleep or has lost its core delays nobody.
#include "cpu/workers.hpp"

#include <algorithm>
#include <chrono>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace weft::cpu {
namespace {

// Longer than the gaps between the kernels of a step, and shorter than a wait for another rank or a file.
constexpr std::chrono::microseconds kSpinTime{500};
constexpr int64_t kTurnsBeforeYielding = 64;

#if defined(__x86_64__)
constexpr uint64_t kFlushSubnormals = 0x8040;  // MXCSR.FTZ and MXCSR.DAZ
uint64_t float_mode() { return _mm_getcsr(); }
void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
void relax() { _mm_pause(); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushSubnormals = uint64_t{1} << 24;  // FPCR.FZ
uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
void relax() { asm volatile("yield"); }
#else
constexpr uint64_t kFlushSubnormals = 0;
uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t /*mode*/) {}
void relax() {}
#endif

}  // namespace

void back_off(int64_t turn) {
  if (turn < kTurnsBeforeYielding) {
    relax();
  } else {
    std::this_thread::yield();
  }
}

Workers::Workers(int threads) : scratch_(threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

Workers::~Workers() { stop(); }

void Workers::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void Workers::serve(int thread) {
  set_float_mode(float_mode() | kFlushSubnormals);
  const auto wanted = [this] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
    for (int64_t turn = 0; !wanted(); ++turn) {
      back_off(turn);
      if (turn < kTurnsBeforeYielding || std::chrono::steady_clock::now() < bedtime) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      wake_.wait(lock, wanted);
      --sleepers_;
      break;
    }
    take_tasks(thread);
  }
}

void Workers::take_tasks(int thread) {
  int64_t done = 0;
  for (int64_t left = unclaimed_--; left > 0; left = unclaimed_--, ++done) {
    (*task_)(count_ - left, scratch_[thread].as<float>());
  }
  if (done > 0) unfinished_ -= done;
}

void Workers::run(int64_t count, int64_t scratch_floats, Task task) {
  if (count <= 0) return;
  for (Scratch& scratch : scratch_) scratch.reserve<float>(scratch_floats);
  const uint64_t callers_mode = float_mode();
  set_float_mode(callers_mode | kFlushSubnormals);
  if (count == 1 || threads_.empty()) {
    for (int64_t index = 0; index < count; ++index) task(index, scratch_.front().as<float>());
  } else {
    task_ = &task;
    count_ = count;
    unfinished_ = count;
    unclaimed_ = count;
    if (sleepers_ > 0) {
      // The lock keeps this from falling between a worker's last look at the counter and its sleep.
      const std::lock_guard lock(mutex_);
      wake_.notify_all();
    }
    take_tasks(0);
    for (int64_t turn = 0; unfinished_ > 0; ++turn) back_off(turn);
  }
  set_float_mode(callers_mode);
}

void Workers::for_rows(int64_t rows, int64_t cols, Callback<int64_t> visit) {
  // Several tasks for each thread even out their speeds; many more would only break up the streams of memory.
  constexpr int64_t kTasksPerThread = 16;
  const int64_t worthwhile = std::max<int64_t>(rows * cols / kTaskElements, 1);
  const int64_t tasks = std::min({rows, worthwhile, kTasksPerThread * threads()});
  run(tasks, 0, [&](int64_t task, float*) {
    const Range part = part_of(rows, tasks, task);
    for (int64_t row = part.begin; row < part.end; ++row) visit(row);
  });
}

void Workers::for_pieces(int64_t rows, int64_t cols, Callback<int64_t, Range> visit) {
  if (cols <= kTaskElements) {
    if (cols > 0) for_rows(rows, cols, [&](int64_t row) { visit(row, {0, cols}); });
    return;
  }
  const int64_t pieces = ceil_div(cols, kTaskElements);
  for_rows(rows * pieces, kTaskElements, [&](int64_t index) {
    const int64_t first = index % pieces * kTaskElements;
    visit(index / pieces, {first, std::min(cols, first + kTaskElements)});
  });
}

}  // namespace weft::cpu
