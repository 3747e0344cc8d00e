#include "train/models/model_export.hpp"

#include "core/log.hpp"
#include "io/files.hpp"
#include "io/weights/safetensors.hpp"
#include "model/families.hpp"
#include "train/models/export_owner.hpp"
#include "train/models/export_target.hpp"
#include "train/models/hub_cache.hpp"
#include "train/models/model_source.hpp"
#include "train/settings/layout.hpp"
#include "train/state/run_state.hpp"

namespace weft {

void export_model(const std::filesystem::path& from, const std::filesystem::path& to,
                  std::optional<DType> dtype, bool forced) {
  if (!std::filesystem::exists(from)) refuse_missing(from, "give a run folder or a checkpoint");
  const ModelSource model = ModelSource::open(from);
  const CheckpointReader* checkpoint = model.checkpoint();
  if (checkpoint == nullptr)
    refuse("{} is already a model folder; give a run folder or a checkpoint", from.string());
  checkpoint->check_sizes();
  if (!dtype) dtype = parse_precision(read_run_state(*checkpoint).precision);
  if (!forced) check_export_target(to, model);

  make_folders(to);
  write_safetensors(to, *model.weights(), checkpoint->tensors(), *dtype);
  mark_export(to, *checkpoint);
  for (const auto& [name, bytes] : model.companions()) write_atomically(to / name, bytes);
  write_atomically(to / "config.json", exported_config(model.config_json(), *dtype).dump(2) + "\n");
  for (const char* name : companion_names()) {
    if (model.companions().contains(name) || !std::filesystem::exists(to / name)) continue;
    log_line(fmt::format(
        "warning: {} is not from this run, but will be loaded with it; remove it unless it is yours",
        (to / name).string()));
  }
  log_line(fmt::format("exported step {} in {} to {}", checkpoint->step(), name_of(*dtype), to.string()));
}

}  // namespace weft
