#include "run/state/checkpoint_saver.hpp"

namespace weft::run {

CheckpointSaver::~CheckpointSaver() {
  if (phase_ == Phase::idle) return;
  cancelled_ = job_.size() > 1;
  if (task_.valid()) task_.wait();
  if (job_.leads()) folder_.abandon(step_);
}

void CheckpointSaver::prepare(const engine::ModelState& state) {
  if (!std::exchange(prepared_, true)) copy_ = StateCopy::reserve(job_, state);
}

CheckpointSaver::Outcome CheckpointSaver::attempt(const std::function<std::string()>& work,
                                                  Clock::time_point started) {
  Outcome outcome;
  try {
    outcome.table = work();
  } catch (const std::exception& error) {
    outcome.error = error.what();
  }
  outcome.seconds = std::chrono::duration<double>(Clock::now() - started).count();
  return outcome;
}

void CheckpointSaver::start(const engine::ModelState& state, int64_t step, Commit commit, bool waits,
                            int64_t first_shard) {
  finish();
  if (!waits) prepare(state);
  phase_ = Phase::writing;
  step_ = step;
  commit_ = std::move(commit);
  seconds_ = 0;
  check(attempt([&] {
    if (job_.leads()) folder_.begin(step);
    return std::string();
  }));

  const bool copies = copy_ && !waits;
  const Clock::time_point started = Clock::now();
  if (copies) copy_->take(state);
  const auto write = [this, state, copies, first_shard] {
    io::ShardWriter shard(folder_.staging_of(step_), first_shard + job_.rank());
    copies ? copy_->write(shard, cancelled_) : state.write(shard);
    std::string table = shard.finish();
    // With nobody to hear from, it need not wait for the end of a step.
    if (job_.size() == 1) commit_({table});
    return table;
  };
  task_ = std::async(copies ? std::launch::async : std::launch::deferred, attempt, write, started);
  if (!copies) task_.wait();
  // Whoever writes in the foreground holds up the others anyway.
  if (job_.sum(copies ? 0 : 1) > 0) finish();
}

void CheckpointSaver::poll(bool any_is_busy) {
  if (any_is_busy) return;
  // With several ranks, the commit only starts when the writing has ended.
  if (phase_ == Phase::writing && job_.size() > 1) return end_writing();
  finish();
}

void CheckpointSaver::finish() {
  if (phase_ == Phase::writing) end_writing();
  if (phase_ == Phase::committing) end_committing();
}

bool CheckpointSaver::is_busy() const {
  return task_.valid() && task_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void CheckpointSaver::end_writing() {
  const Outcome outcome = task_.get();
  check(outcome);
  phase_ = Phase::committing;
  if (job_.size() == 1) return;
  std::vector<std::string> tables = job_.gather(outcome.table);
  if (!job_.leads()) return;
  task_ = std::async(std::launch::async, [this, tables = std::move(tables)] {
    return attempt([&] {
      commit_(tables);
      return std::string();
    });
  });
}

void CheckpointSaver::end_committing() {
  check(task_.valid() ? task_.get() : Outcome());
  phase_ = Phase::idle;
  commit_ = nullptr;
  last_seconds_ = seconds_;
}

// Counts the slowest rank's time. After an error on any rank, frees the partial save and fails on all.
void CheckpointSaver::check(const Outcome& outcome) {
  const std::vector<double> worst = job_.maximum({outcome.error.empty() ? 0.0 : 1.0, outcome.seconds});
  seconds_ += worst[1];
  if (worst[0] == 0) return;
  const std::string first = job_.first_message(outcome.error);
  if (job_.leads()) folder_.abandon(step_);
  phase_ = Phase::idle;
  fail(
      "the save of step {} failed: {}. Earlier checkpoints are unharmed; see that the disk works and has "
      "room, then start the run again",
      step_, first);
}

}  // namespace weft::run
