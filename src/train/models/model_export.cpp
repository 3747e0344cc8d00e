#include "train/models/model_export.hpp"

#include "core/log.hpp"
#include "io/files.hpp"
#include "io/tokenizer/tokenizer_files.hpp"
#include "io/weights/safetensors.hpp"
#include "model/families.hpp"
#include "train/models/export_owner.hpp"
#include "train/models/export_target.hpp"
#include "train/models/hub_cache.hpp"
#include "train/models/model_source.hpp"
#include "train/models/served_files.hpp"
#include "train/settings/layout.hpp"
#include "train/state/run_state.hpp"

namespace weft {

void export_model(const std::filesystem::path& from, const std::filesystem::path& typed_to,
                  std::optional<DType> dtype, bool forced) {
  refuse_broken_link(from);
  if (!std::filesystem::exists(from)) refuse_missing(from, "give a run folder or a checkpoint");
  const ModelSource model = ModelSource::open(from);
  const CheckpointReader* checkpoint = model.checkpoint();
  if (checkpoint == nullptr)
    refuse("{} is already a model folder; give a run folder or a checkpoint", from.string());
  checkpoint->check_sizes();
  if (!dtype) dtype = parse_precision(read_run_state(*checkpoint).precision);
  const std::filesystem::path to = export_folder(typed_to);
  if (!forced) check_export_target(to, model);

  make_folders(to);
  write_safetensors(to, *model.weights(), checkpoint->tensors(), *dtype);
  mark_export(to, *checkpoint);
  const ServedFiles served = served_files(model);
  for (const auto& [name, bytes] : served.companions) {
    make_folders((to / name).parent_path());
    write_atomically(to / name, bytes);
  }
  write_atomically(to / "config.json", exported_config(served.config, *dtype).dump(2) + "\n");
  for (const std::string& warning : served.warnings) log_line("warning: " + warning);
  std::vector<std::string> names = tokenizer_files_in(to);
  if (std::filesystem::exists(to / kGenerationFile)) names.emplace_back(kGenerationFile);
  for (const std::string& name : names) {
    if (served.companions.contains(name)) continue;
    log_line(fmt::format(
        "warning: {} is not from this run, but will be loaded with it; remove it unless it is yours",
        (to / name).string()));
  }
  log_line(fmt::format("exported step {} in {} to {}", checkpoint->step(), name_of(*dtype), to.string()));
}

}  // namespace weft
