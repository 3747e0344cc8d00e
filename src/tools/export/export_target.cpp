#include "tools/export/export_target.hpp"

#include <algorithm>
#include <array>

#include "hf/served_files.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "run/state/export_owner.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::tools {
namespace {

namespace fs = std::filesystem;

// Token files end in .bin too, so PyTorch's are told by more of their names.
bool is_model_file(const std::string& name) {
  constexpr std::array kEndings{".safetensors", ".index.json", "model.bin", ".gguf", ".pt",
                                ".pth",         ".ckpt",       ".onnx",     ".h5",   ".msgpack"};
  return name == "config.json" || name.starts_with("pytorch_model") ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

// What the folder holds that an export would harm, as a phrase. Empty if there is nothing.
std::string occupant_of(const fs::path& folder, const hf::ModelSource& model) {
  if (fs::exists(folder / "metrics.jsonl") || fs::exists(folder / "checkpoints")) return "is a run folder";
  if (io::resolve_checkpoint(folder)) return "holds a checkpoint";
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::sort(files.rbegin(), files.rend());  // So that weights are named rather than their config.
  for (const fs::path& file : files) {
    if (const std::string name = file.filename(); is_model_file(name))
      return fmt::format("holds a model that is not known as this run's export ({})", name);
  }
  const io::Documents given = text::first_contents(hf::companion_files(model));
  for (const auto& [name, bytes] : hf::served_files(model).tokenizer_files) {
    if (!fs::exists(folder / name)) continue;
    const std::string present = io::read_file(folder / name);
    if (present != bytes && (!given.contains(name) || present != given.at(name)))
      return fmt::format("holds another {}", name);
  }
  return {};
}

}  // namespace

fs::path export_folder(const fs::path& typed) {
  fs::path folder;
  for (const fs::path& part : typed) {
    std::error_code absent;
    const bool leaves_new_folder =
        part == ".." && !folder.empty() && !fs::exists(fs::symlink_status(folder, absent));
    if (leaves_new_folder) {
      folder = folder.parent_path();
    } else if (part != ".") {
      folder /= part;
    }
  }
  return folder.empty() && !typed.empty() ? "." : folder;
}

void check_export_target(const fs::path& folder, const hf::ModelSource& model) {
  if (!fs::is_directory(folder)) return;
  const bool is_base =
      std::ranges::any_of(run::base_model_paths(*model.checkpoint()), [&](const fs::path& base) {
        std::error_code absent;
        return fs::equivalent(base, folder, absent);
      });
  const std::string occupant = occupant_of(folder, model);
  if (occupant.empty() || (!is_base && run::holds_own_export(folder, *model.checkpoint()))) return;
  refuse("{} {}, so nothing was written; export to a new folder, or give --force to write over it",
         folder.string(), is_base ? "is the run's model.from" : occupant);
}

}  // namespace weft::tools
