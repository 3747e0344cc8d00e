#include "run/state/run_folder.hpp"

#include "base/log.hpp"
#include "engine/state_transfer.hpp"
#include "io/files.hpp"
#include "options/run_file.hpp"
#include "run/state/export_owner.hpp"
#include "run/state/folder_checks.hpp"

namespace weft::run {
namespace {

namespace fs = std::filesystem;

void record_changes(const fs::path& path, int64_t steps_done, const std::vector<Change>& changes) {
  if (changes.empty()) return;
  io::OutputFile file(path, io::OutputFile::Mode::append);
  for (const auto& [key, before, after] : changes) {
    log_line(fmt::format("changed: {} was {} and is now {}", key, before, after));
    const Json row =
        Json::object().set("after_step", steps_done).set("key", key).set("old", before).set("new", after);
    file.write(row.dump() + "\n");
  }
  file.close();
}

// With no checkpoint the run starts over, and the rows of the last try are all that is left of it.
void set_aside(const fs::path& metrics) {
  if (!fs::exists(metrics) || fs::is_empty(metrics)) return;
  fs::path aside;
  for (int number = 1; aside.empty() || fs::exists(aside); ++number) {
    aside = metrics.parent_path() / fmt::format("metrics-earlier-{}.jsonl", number);
  }
  io::rename_durably(metrics, aside);
  log_line(fmt::format("no checkpoint to resume from; the earlier metrics are now in {}", aside.string()));
}

}  // namespace

RunFolder::RunFolder(job::Job& job, const options::Options& options, const std::vector<io::SavedStep>& seen)
    : job_(job), options_(options), checkpoints_(options.train.out), saver_(job, checkpoints_) {
  const fs::path& out = options.train.out;
  if (job.leads()) {
    io::make_folders(out);
    check_writable(options);
    lock_.emplace(out);
    if (checkpoints_.list() != seen)
      fail("another job changed the checkpoints in {} while this one started; start it again", out.string());
  }
  job.barrier();
}

void RunFolder::begin(int64_t steps_done, const std::vector<Change>& changes) {
  const fs::path& out = options_.train.out;
  checkpoints_.remove_leftovers();
  for (const char* name : {"run.toml", "metrics.jsonl"}) io::remove_partial_files(out / name);
  for (const io::SavedStep& saved : checkpoints_.list()) {
    if (saved.step <= steps_done) continue;
    log_line(fmt::format("the damaged checkpoint of step {} is now in {}", saved.step,
                         checkpoints_.set_aside(saved.step, "damaged").string()));
  }
  io::write_atomically(out / "run.toml", options::format_run_file(options_));
  record_changes(out / "changes.jsonl", steps_done, changes);
  if (steps_done == 0) set_aside(out / "metrics.jsonl");
  metrics_.emplace(out / "metrics.jsonl", steps_done);
}

void RunFolder::keep_frozen(const parallel::ParameterStore& store, const io::TensorSource& weights,
                            const hf::ModelSource& model, bool resumes) {
  if (options_.checkpoint.enabled) frozen_ = {job_, checkpoints_, store, weights, model, resumes};
}

void RunFolder::finish() {
  saver_.finish();
  if (job_.leads()) frozen_.remove();
}

void RunFolder::add_metrics(const Json& row) {
  if (metrics_) metrics_->append(row);
}

bool RunFolder::save_is_due(int64_t step, double seconds, bool is_last) const {
  const options::Options::Checkpoint& rules = options_.checkpoint;
  return rules.enabled &&
         (is_last || (rules.every > 0 ? step % rules.every == 0 : seconds >= 60 * rules.every_minutes));
}

bool RunFolder::background_save_is_near(int64_t step, double seconds) const {
  const options::Options::Checkpoint& rules = options_.checkpoint;
  const int64_t last_step = options_.train.last_step();
  if (!rules.enabled || step >= last_step) return false;
  if (rules.every > 0) return round_up(step, rules.every) < last_step;
  constexpr double kNoticeSeconds = 120;
  return seconds >= 60 * rules.every_minutes - kNoticeSeconds;
}

void RunFolder::prepare(const engine::ModelState& model, int64_t step, double seconds) {
  if (!saver_.prepared() && background_save_is_near(step, seconds)) saver_.prepare(model);
}

void RunFolder::save(const engine::ModelState& model, io::Documents documents, const RunState& state,
                     bool pinned, bool waits) {
  const int64_t step = state.progress.step;
  documents["run.toml"] = options::format_run_file(options_);
  documents[kStateDocument] = format_run_state(state);
  auto commit = [this, step, pinned, unmarked = state.progress.last_unmarked_step,
                 best = state.progress.best_step, contents = frozen_.with_carried(model.contents()),
                 documents = std::move(documents)](const std::vector<std::string>& tables) {
    io::write_checkpoint_index(checkpoints_.staging_of(step), contents,
                               frozen_.put_before(tables, checkpoints_.staging_of(step)), step, documents);
    metrics_->sync();
    checkpoints_.commit(step, pinned);
    log_line(fmt::format("saved {}", checkpoints_.path_of(step).string()));
    remove_expired(unmarked, best);
  };
  saver_.start(model, step, std::move(commit), waits, frozen_.count());
}

// The new checkpoint is safe by now, so a failure here is no reason to end the run.
void RunFolder::remove_expired(int64_t last_unmarked_step, int64_t best_step) const {
  const options::Options::Checkpoint& rules = options_.checkpoint;
  try {
    // That one is the likeliest to have been exported, and the user may remove it by hand.
    if (last_unmarked_step > 0) remember_weights(options_.train.out, last_unmarked_step);
    for (const int64_t old : io::expired_checkpoints(checkpoints_.list(), rules.keep, rules.keep_every)) {
      if (old == best_step) continue;
      if (old <= last_unmarked_step) remember_weights(options_.train.out, old);
      checkpoints_.remove(old);
    }
  } catch (const std::runtime_error& error) {
    log_line(fmt::format("warning: an old checkpoint was not removed: {}", error.what()));
  }
}

}  // namespace weft::run
