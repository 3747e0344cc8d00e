#include "train/models/model_source.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/error.hpp"
#include "io/chat/chat_encoder.hpp"
#include "io/files.hpp"
#include "io/weights/checkpoint_folder.hpp"
#include "io/weights/safetensors.hpp"
#include "model/config_override.hpp"
#include "model/families.hpp"
#include "train/models/hub_cache.hpp"
#include "train/models/unfused_experts.hpp"
#include "train/models/unwrapped_names.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kGeneration = "generation_config.json";
constexpr const char* kChatTemplate = "chat_template.jinja";
// In a checkpoint whose run has overrides.
constexpr const char* kBaseConfig = "config_before_override.json";
constexpr std::array kCompanions{"tokenizer.json",
                                 "tokenizer_config.json",
                                 "special_tokens_map.json",
                                 "added_tokens.json",
                                 "vocab.json",
                                 "merges.txt",
                                 "tokenizer.model",
                                 kChatTemplate,
                                 kGeneration};

std::string read_companion(const fs::path& file) {
  return file.extension() == ".model" ? read_file(file) : read_text(file);
}

bool holds_template(const Documents& companions, const std::string& text) {
  if (companions.contains(kChatTemplate)) return companions.at(kChatTemplate) == text;
  const auto file = companions.find("tokenizer_config.json");
  return file != companions.end() && Json::parse(file->second, file->first)["chat_template"] == Json(text);
}

// `eos_token_id` is one id or a list.
std::vector<int32_t> listed_end_tokens(const Json& settings) {
  const Json end = settings["eos_token_id"];
  std::vector<int32_t> ids;
  for (const Json& id : end.is_number() ? std::vector{end} : end.items())
    ids.push_back(static_cast<int32_t>(id.as_int()));
  return ids;
}

// Another source, less the tensors of the blocks that the config lacks.
class FirstLayers final : public TensorSource {
 public:
  FirstLayers(const TensorSource& source, const DecoderConfig& config) : source_(source) {
    const std::string blocks = config.names.blocks.substr(config.names.base.size()) + ".";
    for (const TensorInfo& tensor : source.tensors()) {
      const size_t at = tensor.name.find(blocks);
      if (at == std::string::npos ||
          std::strtol(&tensor.name[at + blocks.size()], nullptr, 10) < config.layers())
        tensors_.push_back(tensor);
    }
  }

  const std::vector<TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    source_.read(name, box, dense_out);
  }

 private:
  const TensorSource& source_;
  std::vector<TensorInfo> tensors_;
};

}  // namespace

ModelSource ModelSource::from_config(const fs::path& path) {
  fs::path file = locate(path, HubPart::config);
  if (fs::is_directory(file)) file /= kConfig;
  ModelSource model;
  model.path_ = file;
  model.replace_config(Json::read(file));
  model.read_companions(file.parent_path());
  return model;
}

ModelSource ModelSource::from_checkpoint(CheckpointReader checkpoint) {
  ModelSource model;
  const CheckpointReader& reader = model.checkpoint_.emplace(std::move(checkpoint));
  model.path_ = reader.folder();
  model.replace_config(Json::parse(reader.document(kConfig), (model.path_ / kConfig).string()));
  for (const char* file : kCompanions) {
    if (reader.documents().contains(file)) model.companions_[file] = reader.document(file);
  }
  return model;
}

ModelSource ModelSource::open(const fs::path& name) {
  const fs::path path = locate(name, HubPart::weights);
  if (!fs::exists(path))
    refuse("{} does not exist; give a model folder, a run folder or a checkpoint", path.string());
  if (const std::optional<fs::path> folder = resolve_checkpoint(path))
    return from_checkpoint(CheckpointReader(*folder));
  if (!fs::exists(path / kConfig)) {
    refuse("{} holds neither a checkpoint nor a config.json; give a model folder, or a run that has saved",
           path.string());
  }
  ModelSource model = from_config(path);
  model.path_ = path;
  model.safetensors_ =
      with_unfused_experts(with_unwrapped_names(open_safetensors(path), path), model.config_);
  return model;
}

void ModelSource::read_companions(const fs::path& folder) {
  for (const char* name : kCompanions) {
    if (fs::exists(folder / name)) companions_[name] = read_companion(folder / name);
  }
}

const TensorSource* ModelSource::weights() const {
  if (first_layers_) return first_layers_.get();
  return checkpoint_ ? &checkpoint_->source(Section::model) : safetensors_.get();
}

std::optional<int32_t> ModelSource::end_token() const {
  if (config_.end_tokens.empty()) return {};
  return config_.end_tokens.front();
}

std::shared_ptr<const Tokenizer> ModelSource::tokenizer() const {
  if (!tokenizer_ && companions_.contains("tokenizer.json")) {
    tokenizer_ = tokenizer_from_files(companions_, path_.string(), end_token());
  }
  return tokenizer_;
}

// Without a file, what `transformers` would take from the config.
Json ModelSource::generation_settings() const {
  if (const auto file = companions_.find(kGeneration); file != companions_.end())
    return Json::parse(file->second, (path_ / kGeneration).string());
  Json settings = Json::object();
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (config_json_.has(key)) settings.set(key, config_json_[key]);
  }
  return settings;
}

std::vector<int32_t> ModelSource::stop_tokens() const {
  std::vector<int32_t> ids;
  if (const std::optional<int32_t> end = tokenizer() ? tokenizer()->end_token() : std::nullopt)
    ids.push_back(*end);
  ids.insert(ids.end(), config_.end_tokens.begin(), config_.end_tokens.end());
  for (const int32_t id : listed_end_tokens(generation_settings())) ids.push_back(id);
  return ids;
}

void ModelSource::replace_config(const Json& config) {
  config_json_ = overridden_config(config, overrides_);
  config_ = read_decoder_config(config_json_);
  base_config_json_ = config;
}

void ModelSource::override_config(const std::map<std::string, std::string>& values) {
  overrides_ = values;
  replace_config(base_config_json_);
  // `transformers` generates by this file, whatever the config says.
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (values.contains(key) && companions_.contains(kGeneration))
      companions_[kGeneration] = generation_settings().set(key, config_json_[key]).dump(2) + "\n";
  }
}

void ModelSource::undo_saved_overrides() {
  if (checkpoint_ && checkpoint_->documents().contains(kBaseConfig))
    replace_config(Json::parse(checkpoint_->document(kBaseConfig), (path_ / kBaseConfig).string()));
}

void ModelSource::adopt_chat(std::string_view template_setting, std::optional<int32_t> end_of_turn,
                             std::string_view recorded_template) {
  if (tokenizer()) {
    const std::string trained = recorded_template.empty() && !template_setting.empty()
                                    ? ChatEncoder(*tokenizer(), template_setting).template_text()
                                    : std::string(recorded_template);
    // This file wins over a template in tokenizer_config.json, which can so stay as it is.
    if (!trained.empty() && !holds_template(companions_, trained)) companions_[kChatTemplate] = trained;
  }
  Json settings = generation_settings();
  std::vector<int32_t> ends = listed_end_tokens(settings);
  if (!end_of_turn) return;
  if (std::find(ends.begin(), ends.end(), *end_of_turn) == ends.end()) {
    ends.insert(ends.begin(), *end_of_turn);
    settings.set("eos_token_id", Json::array_of(ends)).erase("_from_model_config");
  } else if (companions_.contains(kGeneration)) {
    return;
  }
  companions_[kGeneration] = settings.dump(2) + "\n";
}

void ModelSource::keep_layers(int count) {
  WEFT_ASSERT(!first_layers_ && count <= config_.layers());
  config_.blocks.resize(count);
  if (weights() != nullptr) first_layers_ = std::make_unique<FirstLayers>(*weights(), config_);
}

void ModelSource::replace_tokenizer(const fs::path& name) {
  const fs::path path = locate(name, HubPart::tokenizer);
  tokenizer_ = load_tokenizer(path, end_token());
  std::erase_if(companions_, [](const auto& file) { return file.first != kGeneration; });
  companions_.insert(tokenizer_->files().begin(), tokenizer_->files().end());
  if (path == "bytes") return;
  // weft has no use for these, but other programs that load an export do.
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  for (const char* file : {"added_tokens.json", "tokenizer.model"}) {
    if (fs::exists(folder / file)) companions_[file] = read_companion(folder / file);
  }
}

std::span<const char* const> companion_names() { return kCompanions; }

Documents model_documents(const ModelSource& model) {
  Documents documents = model.companions();
  documents[kConfig] = model.config_json().dump(2) + "\n";
  if (model.base_config_json() != model.config_json())
    documents[kBaseConfig] = model.base_config_json().dump(2) + "\n";
  return documents;
}

}  // namespace weft
