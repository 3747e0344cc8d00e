#include "run/state/export_owner.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>

#include "base/digest.hpp"
#include "hf/adapter.hpp"
#include "hf/model_source.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"
#include "run/state/run_state.hpp"

namespace weft::run {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMarkerVersion = 1;
constexpr const char* kMarkerFile = "weft_export.json";
constexpr const char* kEarlierFile = "earlier-weights.json";

// For a checkpoint that has left its run, the folder that holds it. Links are not followed, since
// RUN/checkpoints may be one.
fs::path run_folder_of(const io::CheckpointReader& checkpoint) {
  fs::path holder = (fs::absolute(checkpoint.folder()) / "..").lexically_normal().parent_path();
  if (holder.filename() != "checkpoints") return holder;
  const fs::path above = holder.parent_path().parent_path();
  return above.filename() == "rewound" ? above.parent_path() : holder.parent_path();
}

// The run folder, and those that weft rewind has moved parts of it to.
std::vector<fs::path> branches_of(const fs::path& run_folder) {
  std::vector<fs::path> folders{run_folder};
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(run_folder / "rewound", absent))
    folders.push_back(entry.path());
  return folders;
}

// Of the step's training row. After a rewind, each try at the step has one.
std::vector<std::string> row_digests(const fs::path& run_folder, int64_t step) {
  const std::string opening = fmt::format("{{\"step\":{},\"loss\":", step);
  std::vector<std::string> digests;
  for (const fs::path& folder : branches_of(run_folder)) {
    std::ifstream metrics(folder / "metrics.jsonl");
    for (std::string line; std::getline(metrics, line);) {
      if (!line.starts_with(opening)) continue;
      digests.push_back(Digest().add(line).hex());
      break;
    }
  }
  return digests;
}

// Null if the file is missing, damaged or of a later version.
Json read_digest_file(const fs::path& path) {
  try {
    const Json json = io::read_json(path);
    return json.get_int("format_version") == kMarkerVersion ? json : Json();
  } catch (const InputError&) {
    return {};
  }
}

// Covers each tensor's name, shape and place in the list, and its first and last 4 MiB as `dtype` would store
// them. Export markers store it, so it must not change.
std::string weights_digest(const io::TensorSource& weights, DType dtype) {
  constexpr int64_t kSampleElements = int64_t{1} << 20;
  Digest digest;
  std::vector<float> values;
  std::string bytes;
  for (const io::TensorInfo& tensor : weights.tensors()) {
    digest.add(fmt::format("{} {}:", tensor.name, fmt::join(tensor.shape, "x")));
    std::vector<Box> samples = cut_into_pieces(tensor.whole(), kSampleElements);
    if (samples.size() > 2) samples.erase(samples.begin() + 1, samples.end() - 1);
    for (const Box& box : samples) {
      values.resize(box.size());
      bytes.resize(box.size() * size_of(dtype));
      weights.read(tensor.name, box, values.data());
      narrow(values.data(), bytes.data(), dtype, box.size());
      digest.add(bytes);
    }
  }
  return digest.hex();
}

struct StoredWeights {
  DType dtype;
  std::string digest;
};

StoredWeights weights_in(const fs::path& folder) {
  const std::unique_ptr<io::TensorSource> weights = io::open_safetensors(folder);
  const DType dtype = weights->tensors().empty() ? DType::fp32 : weights->tensors().front().dtype;
  return {dtype, weights_digest(*weights, dtype)};
}

// `path` is a model folder or a checkpoint. One that cannot be read has other weights.
bool has_weights(const fs::path& path, const StoredWeights& wanted) {
  try {
    const hf::ModelSource model = hf::ModelSource::open(path);
    const hf::TensorMap map =
        model.checkpoint() != nullptr ? model.config_file.architecture.tensors : hf::TensorMap();
    return weights_digest(*hf::export_tensors(*model.weights(), map), wanted.dtype) == wanted.digest;
  } catch (const InputError&) {
    return false;
  }
}

bool run_has_had(const io::CheckpointReader& checkpoint, const StoredWeights& wanted) {
  const fs::path run_folder = run_folder_of(checkpoint);
  const Json steps = read_digest_file(run_folder / kEarlierFile)["steps"];
  for (const std::string& step : steps.keys()) {
    if (steps[step][name_of(wanted.dtype)] == Json(wanted.digest)) return true;
  }
  if (has_weights(checkpoint.folder(), wanted)) return true;
  for (const fs::path& folder : branches_of(run_folder)) {
    const io::CheckpointFolder checkpoints(folder);
    const std::vector<io::SavedStep> saved = checkpoints.list();
    if (std::any_of(saved.rbegin(), saved.rend(), [&](const io::SavedStep& one) {
          return has_weights(checkpoints.path_of(one.step), wanted);
        }))
      return true;
  }
  return false;
}

// Nothing if the marker cannot tell, as when metrics.jsonl is gone.
std::optional<bool> marks_this_run(const Json& marker, const io::CheckpointReader& checkpoint) {
  if (!marker.has("metrics_row")) return {};
  const std::vector<std::string> rows = row_digests(run_folder_of(checkpoint), marker.get_int("step"));
  if (rows.empty()) return {};
  return std::ranges::count(rows, marker.get_string("metrics_row")) > 0;
}

}  // namespace

void mark_export(const fs::path& folder, const io::CheckpointReader& checkpoint, bool is_adapter) {
  Json marker = Json::object().set("format_version", kMarkerVersion).set("step", checkpoint.step());
  marker.set("weights", weights_in(is_adapter ? folder / hf::kAdapterWeightsFile : folder).digest);
  if (const auto rows = row_digests(run_folder_of(checkpoint), checkpoint.step()); !rows.empty())
    marker.set("metrics_row", rows.front());
  io::write_atomically(folder / kMarkerFile, marker.dump(2) + "\n");
}

bool holds_own_export(const fs::path& folder, const io::CheckpointReader& checkpoint) try {
  const Json marker = read_digest_file(folder / kMarkerFile);
  if (const fs::path adapter = folder / hf::kAdapterWeightsFile; fs::exists(adapter))
    return marker["weights"] == Json(weights_in(adapter).digest) &&
           marks_this_run(marker, checkpoint).value_or(false);
  const bool has_file = fs::exists(fs::symlink_status(folder / io::kSafetensorsFile));
  const bool has_shards = fs::exists(fs::symlink_status(folder / io::kSafetensorsIndex));
  if (has_file && has_shards) return false;  // Two models, and an export would remove both.
  const StoredWeights stored = weights_in(folder);
  // A marker says nothing about weights that were put there later.
  if (marker["weights"] == Json(stored.digest)) {
    if (const std::optional<bool> own = marks_this_run(marker, checkpoint)) return *own;
  }
  // A run that has hardly moved has its base model's weights, at least once they are rounded.
  return run_has_had(checkpoint, stored) &&
         std::ranges::none_of(base_model_paths(checkpoint),
                              [&](const fs::path& base) { return has_weights(base, stored); });
} catch (const InputError&) {
  return false;
}

std::vector<fs::path> base_model_paths(const io::CheckpointReader& checkpoint) {
  const Setting from = read_run_state(checkpoint).settings["model.from"];
  if (!from.text.starts_with('"')) return {};
  std::vector<fs::path> paths{Json::parse(from.text, "model.from").as_string()};
  if (!from.identity.empty()) paths.push_back((run_folder_of(checkpoint) / from.identity).lexically_normal());
  return paths;
}

void remember_weights(const fs::path& run_folder, int64_t step) try {
  Json steps = read_digest_file(run_folder / kEarlierFile)["steps"];
  const fs::path checkpoint = io::CheckpointFolder(run_folder).path_of(step);
  if (steps.has(std::to_string(step)) || !fs::exists(checkpoint)) return;
  const io::CheckpointReader reader(checkpoint);
  Json digests = Json::object();
  for (const io::SafetensorsFloat& type : io::kSafetensorsFloats)
    digests.set(name_of(type.dtype), weights_digest(reader.source(), type.dtype));
  if (steps.is_null()) steps = Json::object();
  steps.set(std::to_string(step), digests);
  const Json file = Json::object().set("format_version", kMarkerVersion).set("steps", steps);
  io::write_atomically(run_folder / kEarlierFile, file.dump(2) + "\n");
} catch (const io::DamagedCheckpoint&) {  // NOLINT(bugprone-empty-catch): it must not stay for ever for that.
}

}  // namespace weft::run
