#include "run/state/state_copy.hpp"

#include <sys/mman.h>

#include "base/activity.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "job/memory_room.hpp"

namespace weft::run {
namespace {

constexpr int64_t kPageBytes = 4096;

}  // namespace

std::unique_ptr<StateCopy> StateCopy::reserve(job::Job& job, const engine::ModelState& state) {
  const int64_t bytes =
      state.owned_bytes() + kPageBytes;  // A rank may own nothing; a mapping cannot be empty.
  // Every rank looks before any of them takes its share. A quarter stays free for the files being written,
  // and for whatever else grows.
  const int64_t room = job::memory_room_bytes() / 4 * 3;
  const int64_t needed = job.sum_over_node(bytes);
  void* mapping = MAP_FAILED;
  if (needed <= room)
    mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  std::unique_ptr<StateCopy> copy =
      mapping == MAP_FAILED ? nullptr : std::make_unique<StateCopy>(mapping, bytes);

  const int64_t lacking = job.sum(copy ? 0 : 1);
  if (lacking > 0 && job.leads()) {
    log_line(fmt::format(
        "training will wait for each save: {} of {} {} no room in host memory for a copy of the state "
        "({} on this node)",
        lacking, count_of(job.size(), "rank"), lacking == 1 ? "has" : "have", format_bytes(needed)));
  }
  return copy;
}

StateCopy::StateCopy(void* mapping, int64_t bytes) : values_(static_cast<float*>(mapping)), bytes_(bytes) {
  // Only advice. After a fork, every page would fault again.
  madvise(mapping, bytes, MADV_HUGEPAGE);
  madvise(mapping, bytes, MADV_DONTFORK);
  toucher_ = std::thread([this, start = static_cast<volatile char*>(mapping)] {
    for (int64_t at = 0; at < bytes_ && touching_; at += kPageBytes) start[at] = 0;
  });
}

StateCopy::~StateCopy() {
  stop_touching();
  munmap(values_, bytes_);
}

void StateCopy::stop_touching() {
  touching_ = false;
  if (toucher_.joinable()) toucher_.join();
}

void StateCopy::take(const engine::ModelState& state) {
  stop_touching();
  places_.clear();
  int64_t count = 0;
  const auto room_for = [&](const io::PiecePlace& place) {
    WEFT_ASSERT((count + place.box.size()) * int64_t{sizeof(float)} <= bytes_);
    return values_ + count;
  };
  state.fetch_owned(room_for, [&](const io::PiecePlace& place) {
    count += place.box.size();
    places_.push_back(place);
    note_progress();
  });
}

void StateCopy::write(io::ShardWriter& shard, const std::atomic<bool>& cancelled) const {
  const float* next = values_;
  for (const io::PiecePlace& place : places_) {
    if (cancelled) fail("the job is ending");
    shard.write(place, next);
    next += place.box.size();
  }
}

}  // namespace weft::run
