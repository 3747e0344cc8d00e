#include "run/state/folder_checks.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "options/run_file.hpp"
#include "run/state/storage_owner.hpp"

namespace weft::run {
namespace {

namespace fs = std::filesystem;

// Storage that is not mounted can look like an empty folder.
void refuse_unknown_storage(const fs::path& out) {
  const io::CheckpointFolder checkpoints(out);
  const fs::path &root = checkpoints.root(), metrics = out / "metrics.jsonl";
  if (!fs::is_symlink(root) || !fs::is_directory(root) || !fs::exists(metrics) || fs::is_empty(metrics))
    return;
  if (!checkpoints.list().empty() || fs::exists(root / kStorageMark)) return;
  refuse(
      "{} is a link to {}, which holds nothing of this run; mount that storage, or move {} away to start "
      "over",
      root.string(), fs::read_symlink(root).string(), metrics.string());
}

// By trying, since permissions do not tell of quotas, or of what a file server allows.
void probe_folder(const fs::path& folder) {
  std::string probe = folder / ".probe-XXXXXX";
  if (::mkdtemp(probe.data()) != nullptr) {
    ::rmdir(probe.c_str());
    return;
  }
  const int error = errno;
  const std::string message =
      fmt::format("cannot write to {}: {}; the run could not save, so it was not started", folder.string(),
                  std::generic_category().message(error));
  if (error == ENOSPC || error == EDQUOT || error == EIO) fail("{}", message);
  refuse("{}", message);
}

}  // namespace

void check_train_out(const options::Options& options) {
  const fs::path& out = options.train.out;
  io::refuse_broken_link(out);
  if (fs::exists(out) && !fs::is_directory(out))
    refuse("train.out is {}, which is a file; give a folder", out.string());
  if (std::error_code missing; fs::equivalent(out, options.model.from, missing)) {
    refuse(
        "train.out and model.from are both {}, and weft never writes to model.from; give another train.out",
        out.string());
  }
  if (fs::exists(out / "run.toml") &&
      !io::read_text(out / "run.toml").starts_with(options::kResolvedHeader.substr(0, 17))) {
    refuse(
        "train.out is {}, where the run would overwrite a run.toml that weft did not write; give another "
        "folder",
        out.string());
  }
  refuse_shared_checkpoints(out);
  if (options.checkpoint.enabled) refuse_unknown_storage(out);
}

void check_writable(const options::Options& options) {
  probe_folder(options.train.out);
  const fs::path root = io::CheckpointFolder(options.train.out).root();
  if (!options.checkpoint.enabled || !fs::exists(root)) return;
  probe_folder(root);
  claim_storage(options.train.out);
}

}  // namespace weft::run
