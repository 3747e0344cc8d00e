#include "mpi/engine.hpp"

#include <algorithm>
#include <chrono>
#include <exception>

#include "base/activity.hpp"

namespace weft::mpi {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int64_t kMessageBytes = int64_t{1} << 30;
// The progress thread takes its time from the kernels, so it backs off while nothing arrives.
constexpr std::chrono::microseconds kShortestNap = 50us;
constexpr std::chrono::microseconds kLongestNap = 1ms;
constexpr std::chrono::microseconds kIdleNap = 100ms;

}  // namespace

void Channel::send(const void* data, int64_t bytes, int peer) {
  for (int64_t at = 0; at < bytes; at += kMessageBytes) {
    MPI_Isend(static_cast<const char*>(data) + at, static_cast<int>(std::min(kMessageBytes, bytes - at)),
              MPI_BYTE, peer, 0, comm, new_request());
  }
}

void Channel::receive(void* data, int64_t bytes, int peer) {
  for (int64_t at = 0; at < bytes; at += kMessageBytes) {
    MPI_Irecv(static_cast<char*>(data) + at, static_cast<int>(std::min(kMessageBytes, bytes - at)), MPI_BYTE,
              peer, 0, comm, new_request());
  }
}

Engine::Engine(std::function<void()> listen)
    : listen_(std::move(listen)), thread_([this] { progress_loop(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

Channel& Engine::open(const std::function<MPI_Comm()>& make) {
  const std::lock_guard guard(mutex_);
  Channel& channel = channels_.emplace_back();
  channel.comm = make();
  MPI_Comm_rank(channel.comm, &channel.rank);
  MPI_Comm_size(channel.comm, &channel.size);
  return channel;
}

void Engine::close(Channel& channel) {
  if (std::uncaught_exceptions() > 0) return;  // Freeing is collective, and the other ranks are elsewhere.
  const std::lock_guard guard(mutex_);
  MPI_Comm_free(&channel.comm);
  channels_.remove_if([&](const Channel& other) { return &other == &channel; });
}

int64_t Engine::submit(Channel& channel, Operation operation) {
  const std::lock_guard guard(mutex_);
  channel.queue.push_back(std::move(operation));
  const bool was_idle = in_flight_++ == 0;
  advance(channel);
  if (was_idle && in_flight_ > 0) wake_.notify_one();
  return ++channel.submitted;
}

void Engine::wait(Channel& channel, int64_t ticket, const char* call, const char* group) {
  const Waiting waiting(call, group);
  std::unique_lock guard(mutex_);
  auto last_progress = Clock::now();
  while (channel.finished < ticket) {
    if (advance_all()) {
      last_progress = Clock::now();
      continue;
    }
    listen_();
    guard.unlock();
    // A peer that is this late may be waiting for our core.
    if (Clock::now() - last_progress > 500us) {
      std::this_thread::sleep_for(kShortestNap);
    } else {
      std::this_thread::yield();
    }
    guard.lock();
  }
}

bool Engine::advance(Channel& channel) {
  bool moved = false;
  while (!channel.queue.empty()) {
    int complete = 0;
    MPI_Testall(static_cast<int>(channel.requests.size()), channel.requests.data(), &complete,
                MPI_STATUSES_IGNORE);
    if (complete == 0) break;
    moved = true;
    note_progress();
    channel.requests.clear();
    if (channel.queue.front().resume()) {
      channel.queue.pop_front();
      ++channel.finished;
      --in_flight_;
    }
  }
  return moved;
}

bool Engine::advance_all() {
  bool moved = false;
  for (Channel& channel : channels_) moved |= advance(channel);
  return moved;
}

void Engine::progress_loop() {
  std::unique_lock guard(mutex_);
  auto nap = kShortestNap;
  while (!stopping_) {
    const bool idle = in_flight_ == 0;
    wake_.wait_for(guard, idle ? kIdleNap : nap);
    nap = advance_all() || idle ? kShortestNap : std::min(2 * nap, kLongestNap);
    listen_();
  }
}

}  // namespace weft::mpi
