#include "train/run_folder.hpp"

#include "core/log.hpp"
#include "io/files.hpp"
#include "train/run_file.hpp"
#include "train/weights.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

void record_changes(const fs::path& path, int64_t steps_done, const std::vector<Change>& changes) {
  if (changes.empty()) return;
  OutputFile file(path, OutputFile::Mode::append);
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
  rename_durably(metrics, aside);
  log_line(fmt::format("no checkpoint to resume from; the earlier metrics are now in {}", aside.string()));
}

}  // namespace

void RunFolder::check(const Options& options) {
  const fs::path& out = options.train.out;
  if (fs::exists(out) && !fs::is_directory(out))
    refuse("train.out is {}, which is a file; give a folder", out.string());
  if (std::error_code missing; fs::equivalent(out, options.model.from, missing)) {
    refuse(
        "train.out and model.from are both {}, and weft never writes to model.from; give another train.out",
        out.string());
  }
  if (fs::exists(out / "run.toml") &&
      !read_text(out / "run.toml").starts_with(kResolvedHeader.substr(0, 17))) {
    refuse(
        "train.out is {}, where the run would overwrite a run.toml that weft did not write; give another "
        "folder",
        out.string());
  }
}

RunFolder::RunFolder(Job& job, const Options& options, int64_t steps_done, const std::vector<Change>& changes)
    : job_(job), options_(options), checkpoints_(options.train.out) {
  if (!job.leads()) return;
  const fs::path& out = options.train.out;
  make_folders(out);
  checkpoints_.remove_leftovers();
  write_atomically(out / "run.toml", format_run_file(options));
  record_changes(out / "changes.jsonl", steps_done, changes);
  if (steps_done == 0) set_aside(out / "metrics.jsonl");
  metrics_.emplace(out / "metrics.jsonl", steps_done);
}

void RunFolder::add_metrics(const Json& row) {
  if (metrics_) metrics_->append(row);
}

void RunFolder::save(Decoder& decoder, Documents documents, const RunState& state, bool pinned) {
  const int64_t step = state.progress.step;
  if (job_.leads()) checkpoints_.begin(step);
  job_.barrier();
  ShardWriter shard(checkpoints_.staging_of(step), job_.rank());
  write_state(decoder, shard);
  const std::vector<std::string> tables = job_.gather(shard.finish());
  if (!job_.leads()) return;

  documents["run.toml"] = format_run_file(options_);
  documents[kStateDocument] = format_run_state(state);
  write_checkpoint_index(checkpoints_.staging_of(step), tensor_list(decoder.store()), tables, step,
                         documents);
  metrics_->sync();
  checkpoints_.commit(step, pinned);
  const Options::Checkpoint& rules = options_.checkpoint;
  for (const int64_t old : expired_checkpoints(checkpoints_.list(), rules.keep, rules.keep_every))
    checkpoints_.remove(old);
  log_line(fmt::format("saved {}", checkpoints_.path_of(step).string()));
}

}  // namespace weft
