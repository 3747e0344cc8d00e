#include "run/state/rewind.hpp"

#include <algorithm>

#include "base/json.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/run_lock.hpp"
#include "run/state/storage_owner.hpp"

namespace weft::run {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLogLimitBytes = int64_t{8} << 30;

// A file of JSON lines, cut in two.
struct SplitLog {
  std::string name, kept, later;
};

// A line that cannot be read, such as the torn last one of a killed job, counts as later.
SplitLog split_log(const fs::path& path, std::string_view key, int64_t last_kept) {
  const auto stays = [&](std::string_view line) {
    try {
      return Json::parse(line, "row").get_int(key) <= last_kept;
    } catch (const InputError&) {
      return false;
    }
  };
  SplitLog log;
  log.name = path.filename().string();
  const std::string text = fs::exists(path) ? io::read_text(path, kLogLimitBytes) : "";
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
    (stays(line) ? log.kept : log.later).append(line);
    rest.remove_prefix(line.size());
  }
  return log;
}

// The checkpoints after `step`, newest first. Refuses a step from which the run could not go on.
std::vector<fs::path> checkpoints_after(const fs::path& run_folder, int64_t step) {
  const io::CheckpointFolder checkpoints(run_folder);
  checkpoints.check_reachable();
  std::vector<std::string> steps;
  std::vector<fs::path> later;
  for (const io::SavedStep& saved : checkpoints.list()) {
    steps.push_back(std::to_string(saved.step));
    if (saved.step > step) later.insert(later.begin(), checkpoints.path_of(saved.step));
  }
  if (steps.empty()) refuse("{} has no checkpoint to go back to", run_folder.string());
  if (std::ranges::count(steps, std::to_string(step)) == 0) {
    refuse("{} has no checkpoint of step {}; --to can be {}", run_folder.string(), step, list_choices(steps));
  }
  try {
    io::CheckpointReader(checkpoints.path_of(step)).check();
  } catch (const io::DamagedCheckpoint& damage) {
    refuse("{}; nothing was moved, so give --to another step", damage.what());
  }
  return later;
}

fs::path unfinished(const fs::path& aside) { return aside.string() + ".unfinished"; }

// Where a checkpoint is set aside, seen from the run folder, if it lies on another file system.
fs::path on_own_storage(const fs::path& aside, const fs::path& checkpoint) {
  return "checkpoints" / aside.parent_path().filename() / aside.filename() / checkpoint.filename();
}

// Copying could take hours and fill the run folder's disk, so such a checkpoint only gets a link there.
void move_aside(const fs::path& checkpoint, const fs::path& run_folder, const fs::path& aside) {
  const fs::path place = unfinished(aside) / "checkpoints" / checkpoint.filename();
  if (fs::is_symlink(place)) fs::remove(place);  // Of a rewind that was killed.
  std::error_code error;
  fs::rename(checkpoint, place, error);
  if (error == std::errc::cross_device_link) {
    const fs::path kept = on_own_storage(aside, checkpoint);
    io::make_folders(run_folder / kept.parent_path());
    fs::create_directory_symlink("../../.." / kept, place);
    io::rename_durably(checkpoint, run_folder / kept);
  } else if (error) {
    fail("cannot rename {} to {}: {}", checkpoint.string(), place.string(), error.message());
  }
  io::sync_path(place.parent_path());
}

// The folder of a rewind that was killed is used again, unless the run has since made anything that would
// replace what it holds.
fs::path choose_aside(const fs::path& run_folder, int64_t step, const std::vector<fs::path>& checkpoints,
                      const std::vector<SplitLog>& logs) {
  for (int number = 1;; ++number) {
    fs::path aside = run_folder / "rewound" / fmt::format("to-{:06}-{}", step, number);
    const auto replaces_checkpoint = [&](const fs::path& checkpoint) {
      return fs::exists(unfinished(aside) / "checkpoints" / checkpoint.filename()) ||
             fs::exists(run_folder / on_own_storage(aside, checkpoint));
    };
    const auto replaces_log = [&](const SplitLog& log) {
      const fs::path copy = unfinished(aside) / log.name;
      return !log.later.empty() && fs::exists(copy) && io::read_file(copy, kLogLimitBytes) != log.later;
    };
    if (!fs::exists(aside) && std::ranges::none_of(checkpoints, replaces_checkpoint) &&
        std::ranges::none_of(logs, replaces_log)) {
      return aside;
    }
  }
}

}  // namespace

void check_run_folder(const fs::path& run_folder) {
  io::refuse_broken_link(run_folder);
  if (!fs::exists(run_folder)) refuse("{} does not exist; give the run's train.out", run_folder.string());
  if (!fs::exists(run_folder / "metrics.jsonl") && !fs::exists(run_folder / "checkpoints"))
    refuse("{} is not a run folder; give the run's train.out", run_folder.string());
}

void rewind_run(const fs::path& run_folder, int64_t step) {
  check_run_folder(run_folder);
  refuse_shared_checkpoints(run_folder);
  const io::RunLock lock(run_folder, "rewind");
  const std::vector<fs::path> checkpoints = checkpoints_after(run_folder, step);
  // A change that was made right after the step is not in its checkpoint.
  const std::vector<SplitLog> logs{split_log(run_folder / "changes.jsonl", "after_step", step - 1),
                                   split_log(run_folder / "metrics.jsonl", "step", step)};
  const fs::path aside = choose_aside(run_folder, step, checkpoints, logs);
  const fs::path staging = unfinished(aside);
  if (checkpoints.empty() && logs[0].later.empty() && logs[1].later.empty() && !fs::exists(staging))
    return log_line(fmt::format("{} is already at step {}; nothing was moved", run_folder.string(), step));

  io::make_folders(staging / "checkpoints");
  for (const fs::path& folder : {staging, aside.parent_path(), run_folder}) io::sync_path(folder);
  // Rows are copied first and cut last, so that no checkpoint is ever in place without its rows.
  for (const SplitLog& log : logs) {
    if (!log.later.empty()) io::write_atomically(staging / log.name, log.later);
  }
  for (const fs::path& checkpoint : checkpoints) move_aside(checkpoint, run_folder, aside);
  io::sync_path(io::CheckpointFolder(run_folder).root());
  for (const SplitLog& log : logs) {
    if (!log.later.empty()) io::write_atomically(run_folder / log.name, log.kept);
  }
  io::rename_durably(staging, aside);
  log_line(fmt::format("{} is back at step {}, and weft train goes on from there; what came later is in {}",
                       run_folder.string(), step, aside.string()));
  if (const fs::path kept = run_folder / on_own_storage(aside, ""); fs::exists(kept))
    log_line(fmt::format("the checkpoints there are links into {}, on their own file system", kept.string()));
}

}  // namespace weft::run
