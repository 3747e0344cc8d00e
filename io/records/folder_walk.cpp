#include "io/records/folder_walk.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <span>

#include "base/activity.hpp"
#include "base/error.hpp"
#include "base/json.hpp"

namespace weft::io {
namespace {

bool has_wildcard(const fs::path& path) { return path.native().find_first_of("*?[") != std::string::npos; }

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<fs::path> sorted_names(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> names;
  for (const fs::path& path : fs::directory_iterator(folder.empty() ? "." : folder, error)) {
    names.push_back(path.filename());
  }
  if (error) refuse("cannot list the folder {}: {}", folder.string(), error.message());
  std::ranges::sort(names, {}, &fs::path::native);
  return names;
}

bool is_hidden(const fs::path& name) { return name.native().starts_with('.') || name == "__MACOSX"; }

bool holds_run(const fs::path& folder) {
  return is_present(folder / "run.toml") &&
         (is_present(folder / "launches.jsonl") || is_present(folder / "metrics.jsonl"));
}

// What `weft train` writes, where train.out is the data's own folder.
bool is_run_output(const fs::path& name) {
  static const std::set<fs::path> names{"run.toml",    "metrics.jsonl", "launches.jsonl",
                                        "checkpoints", "rewound",       "tensorboard",
                                        "trace.json",  "report.html",   "lock"};
  return names.contains(name);
}

bool is_job_log(const fs::path& name) {
  return name == "nohup.out" || fnmatch("slurm-[0-9]*.out", name.c_str(), 0) == 0;
}

class FolderWalk {
 public:
  Listing listing;

  void match(const fs::path& base, std::span<const fs::path> parts) {
    if (parts.empty()) return visit(base, true);
    const fs::path& part = parts.front();
    std::error_code ignored;
    if (is_present(base / part)) return match(base / part, parts.subspan(1));
    if (!has_wildcard(part) || !fs::is_directory(base.empty() ? "." : base, ignored)) return;
    const bool any_depth = part == "**" && parts.size() > 1;
    if (any_depth) match(base, parts.subspan(1));
    for (const fs::path& name : sorted_names(base)) {
      if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
      if (holds_run(base / name)) {
        listing.pass_over(base / name, "passed over as a run folder");
      } else if (!any_depth || !fs::is_symlink(base / name, ignored)) {
        match(base / name, any_depth ? parts : parts.subspan(1));
      }
    }
  }

  void visit(const fs::path& path, bool is_named) {
    note_progress();
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error)
      return listing.pass_over(path, fmt::format("passed over as a broken link ({})", error.message()));
    if (!fs::is_directory(status)) {
      if (listed_.insert(path).second) listing.files.push_back(path);
    } else if (!is_named && holds_run(path)) {
      listing.pass_over(path, "passed over as a run folder");
    } else if (path.extension() == ".parts") {
      listing.pass_over(path, "passed over as the parts of an unfinished weft tokenize");
    } else {
      visit_folder(path);
    }
  }

  void visit_folder(const fs::path& folder) {
    std::error_code ignored;
    // A link may lead back to a folder above it.
    if (!seen_.insert(fs::canonical(folder, ignored)).second) {
      return listing.pass_over(folder, "passed over as a second way to the same folder");
    }
    if (add_saved_dataset(folder)) return;
    const bool is_run = holds_run(folder);
    for (const fs::path& name : sorted_names(folder)) {
      if (name == "dataset_dict.json") continue;  // It only names the folders beside it.
      if (is_hidden(name)) {
        listing.pass_over(folder / name, "passed over as hidden");
      } else if ((is_run && is_run_output(name)) || is_job_log(name)) {
        listing.pass_over(folder / name, "passed over as a job's output");
      } else {
        visit(folder / name, false);
      }
    }
  }

 private:
  // What save_to_disk wrote is listed in state.json. Other Arrow files there are the caches of map().
  bool add_saved_dataset(const fs::path& folder) {
    if (!is_present(folder / "state.json") || !is_present(folder / "dataset_info.json")) return false;
    const Json state = read_json(folder / "state.json");
    if (!state.has("_data_files")) return false;
    std::set<fs::path> used{"state.json", "dataset_info.json"};
    for (const Json& file : state["_data_files"].items()) {
      const fs::path name = fs::path(file.get_string("filename")).filename();
      if (used.insert(name).second) listing.files.push_back(folder / name);
    }
    for (const fs::path& name : sorted_names(folder)) {
      if (!used.contains(name))
        listing.pass_over(folder / name, "passed over, since state.json lists others");
    }
    return true;
  }

  std::set<fs::path> seen_, listed_;
};

}  // namespace

std::vector<std::string> Listing::lines() const {
  return passed_over.lines("file", [](const Remarks::Entry& entry) { return entry.detail; });
}

bool is_glob(const fs::path& path) { return has_wildcard(path) && !is_present(path); }

Listing list_files(const fs::path& path) {
  FolderWalk walk;
  std::error_code absent;
  if (fs::is_directory(path, absent)) {
    walk.visit_folder(path);
  } else if (is_glob(path)) {
    walk.match({}, std::vector<fs::path>(path.begin(), path.end()));
  }
  return std::move(walk.listing);
}

}  // namespace weft::io
