#include "tools/export/model_export.hpp"

#include "base/log.hpp"
#include "hf/adapter.hpp"
#include "hf/families.hpp"
#include "hf/hub_cache.hpp"
#include "hf/model_source.hpp"
#include "hf/served_files.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"
#include "options/resolve_layout.hpp"
#include "run/state/export_owner.hpp"
#include "run/state/run_state.hpp"
#include "text/tokenizer/tokenizer_files.hpp"
#include "tools/export/export_target.hpp"

namespace weft::tools {
namespace {

void write_adapter(const fs::path& to, const hf::ModelSource& model, DType dtype) {
  const auto tensors =
      hf::adapter_tensors_of(model.checkpoint()->source(), hf::read_adapter_config(model.stored_adapter()),
                             model.config_file.architecture);
  const fs::path staging = to / ".adapter";
  io::make_folders(staging);
  io::rename_durably(io::write_safetensors(staging, *tensors, tensors->tensors(), dtype, INT64_MAX).front(),
                     to / hf::kAdapterWeightsFile);
  fs::remove_all(staging);
  io::write_atomically(to / hf::kAdapterConfigFile, model.stored_adapter().dump(2) + "\n");
  run::Settings settings = run::read_run_state(*model.checkpoint()).settings;
  if (settings["model.override"].text.starts_with('{'))
    log_line(
        "warning: the run has a model.override, which a PEFT folder cannot hold; give the base model the "
        "same values");
  if (settings["model.quantize"].text.starts_with('"'))
    log_line(
        "note: the adapter was trained on a base in NF4, and gives a slightly different model on one that is "
        "not");
  const fs::path base = model.stored_adapter().get_string("base_model_name_or_path", "");
  if (base.empty() || (base.is_absolute() && !fs::exists(base / "config.json")))
    log_line(fmt::format(
        "warning: the adapter's base is no Hugging Face model folder; export that model, and name it in {}",
        (to / hf::kAdapterConfigFile).string()));
}

}  // namespace

void export_model(const std::filesystem::path& from, const std::filesystem::path& typed_to,
                  std::optional<DType> dtype, bool forced, bool as_adapter) {
  io::refuse_broken_link(from);
  if (!std::filesystem::exists(from)) hf::refuse_missing(from, "give a run folder or a checkpoint");
  const hf::ModelSource model = hf::ModelSource::open(from);
  const io::CheckpointReader* checkpoint = model.checkpoint();
  if (checkpoint == nullptr || checkpoint->folder() != model.path())
    refuse("{} is already a model folder; give a run folder or a checkpoint", from.string());
  checkpoint->check_sizes();
  if (!dtype) dtype = options::parse_precision(run::read_run_state(*checkpoint).precision).compute_type;
  const std::filesystem::path to = export_folder(typed_to);
  if (as_adapter && model.stored_adapter().is_null())
    refuse("{} is no LoRA run, so it has no adapter; leave out --adapter", from.string());
  // transformers would put the adapter on the merged model once more.
  if (const char* other = as_adapter ? "config.json" : hf::kAdapterConfigFile; fs::exists(to / other))
    refuse("{} holds a {}, and a model and an adapter need folders of their own", to.string(), other);
  if (!forced) check_export_target(to, model);

  io::make_folders(to);
  const hf::Architecture& architecture = model.config_file.architecture;
  if (as_adapter) {
    write_adapter(to, model, *dtype);
  } else {
    const std::unique_ptr<io::TensorSource> tensors =
        hf::export_tensors(*model.weights(), architecture.tensors);
    io::write_safetensors(to, *tensors, tensors->tensors(), *dtype, io::kSafetensorsShardBytes,
                          [&](std::string_view name) { return architecture.tensors.stays_fp32(name); });
    if (model.config().names.is_wrapped &&
        std::ranges::none_of(tensors->tensors(), [&](const io::TensorInfo& tensor) {
          return architecture.tensors.carries(tensor.name);
        }))
      log_line(
          "warning: the run began without the model's other towers, so transformers will start those from "
          "random weights");
  }
  run::mark_export(to, *checkpoint, as_adapter);
  const hf::ServedFiles served = hf::served_files(model);
  for (const auto& [name, bytes] : served.tokenizer_files) {
    io::make_folders((to / name).parent_path());
    io::write_atomically(to / name, bytes);
  }
  if (!as_adapter)
    io::write_atomically(to / "config.json",
                         hf::exported_config(served.config, architecture, *dtype).dump(2) + "\n");
  for (const std::string& warning : served.warnings) log_line("warning: " + warning);
  std::vector<std::string> names = text::tokenizer_files_in(to);
  if (std::filesystem::exists(to / hf::kGenerationFile)) names.emplace_back(hf::kGenerationFile);
  for (const std::string& name : names) {
    if (served.tokenizer_files.contains(name)) continue;
    log_line(fmt::format(
        "warning: {} is not from this run, but will be loaded with it; remove it unless it is yours",
        (to / name).string()));
  }
  if (const int64_t best = run::read_run_state(*checkpoint).progress.best_step;
      best > 0 && best != checkpoint->step())
    log_line(fmt::format(
        "note: the lowest validation loss was at step {}; to export that, name its checkpoint", best));
  log_line(fmt::format("exported {}step {} in {} to {}", as_adapter ? "the adapter of " : "",
                       checkpoint->step(), name_of(*dtype), to.string()));
}

}  // namespace weft::tools
