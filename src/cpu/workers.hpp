// The threads of a CPU device, their scratch space, and the usual ways of cutting a kernel into tasks.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

#include "base/range.hpp"
#include "cpu/host_memory.hpp"

namespace weft::cpu {

// Refers to a lambda for the length of a call. Unlike std::function it never allocates.
template <class... Args>
class Callback {
 public:
  template <class Function>
  Callback(const Function& function)
      : function_(&function),
        invoke_([](const void* self, Args... args) { (*static_cast<const Function*>(self))(args...); }) {}
  void operator()(Args... args) const { invoke_(function_, args...); }

 private:
  const void* function_;
  void (*invoke_)(const void*, Args...);
};

class Workers {
 public:
  // Takes the task's number and the scratch space of the thread that runs it. It must not throw.
  using Task = Callback<int64_t, float*>;

  // The caller is one of the `threads`.
  explicit Workers(int threads);
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int threads() const { return static_cast<int>(scratch_.size()); }

  // Returns when tasks 0 to count − 1 are done. They are started in order, so one may wait for an earlier
  // one. Subnormal numbers, which are slow on many processors, count as zero inside them.
  void run(int64_t count, int64_t scratch_floats, Task task);
  // Whole rows, in tasks that are large enough to be worth handing to another thread.
  void for_rows(int64_t rows, int64_t cols, Callback<int64_t> visit);
  // Likewise, but long rows are cut too. Takes a row and a range of its columns.
  void for_pieces(int64_t rows, int64_t cols, Callback<int64_t, Range> visit);

  // Room for one partial result from each task. Adding them in order makes a sum independent of the threads.
  template <class T>
  T* partials(int64_t count) {
    return partials_.reserve<T>(count);
  }

 private:
  void serve(int thread);
  void take_tasks(int thread);
  void stop();

  // A thread reads these only once it has claimed a task, and they stay fixed until every task is done.
  const Task* task_ = nullptr;
  int64_t count_ = 0;
  std::vector<Scratch> scratch_;

  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<int> sleepers_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
  Scratch partials_;
};

// The least number of elements for which a pass over memory gains from another thread.
constexpr int64_t kTaskElements = 16384;

// One turn of a waiting loop. After the first few it yields, in case the awaited thread needs this core.
void back_off(int64_t turn);

}  // namespace weft::cpu
