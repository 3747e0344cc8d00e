#include "hf/model_source.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/error.hpp"
#include "hf/config_override.hpp"
#include "hf/families.hpp"
#include "hf/hub_cache.hpp"
#include "hf/unfused_experts.hpp"
#include "hf/unwrapped_names.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"
#include "text/chat/chat_encoder.hpp"
#include "text/chat/template_source.hpp"
#include "text/tokenizer/end_token.hpp"
#include "text/tokenizer/tokenizer_files.hpp"

namespace weft::hf {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
// In a checkpoint whose run has overrides.
constexpr const char* kBaseConfig = "config_before_override.json";
// A checkpoint's documents lie in no folders, so this stands for the slash in a companion's name.
constexpr char kFolderMark = ':';

// Whether most ids that both have mean the same. A few reserved tokens may have been renamed, and more added.
bool spell_alike(const text::Tokenizer& a, const text::Tokenizer& b) {
  int64_t different = 0;
  for (int32_t id = 0; id < std::min(a.vocab_size(), b.vocab_size()); ++id) {
    if (!a.is_added(id) && !b.is_added(id) && a.decode({&id, 1}) != b.decode({&id, 1})) ++different;
  }
  return different * 100 <= a.vocab_size() && different * 100 <= b.vocab_size();
}

// Another source, less the tensors of the blocks that the config lacks.
class FirstLayers final : public io::TensorSource {
 public:
  FirstLayers(const io::TensorSource& source, const model::DecoderConfig& config) : source_(source) {
    const std::string blocks = config.names.blocks.substr(config.names.base.size()) + ".";
    for (const io::TensorInfo& tensor : source.tensors()) {
      const size_t at = tensor.name.find(blocks);
      if (at == std::string::npos ||
          std::strtol(&tensor.name[at + blocks.size()], nullptr, 10) < config.layers())
        tensors_.push_back(tensor);
    }
  }

  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override {
    source_.read(name, box, dense_out);
  }

 private:
  const io::TensorSource& source_;
  std::vector<io::TensorInfo> tensors_;
};

}  // namespace

ModelSource ModelSource::from_config(const fs::path& path) {
  fs::path file = locate(path, HubPart::config);
  if (fs::is_directory(file)) file /= kConfig;
  ModelSource model;
  model.path_ = file;
  model.replace_config(io::read_json(file));
  model.read_tokenizer_files(file.parent_path());
  return model;
}

ModelSource ModelSource::from_checkpoint(io::CheckpointReader checkpoint) {
  ModelSource model;
  const io::CheckpointReader& reader = model.checkpoint_.emplace(std::move(checkpoint));
  model.path_ = reader.folder();
  model.replace_config(Json::parse(reader.document(kConfig), (model.path_ / kConfig).string()));
  for (const auto& [document, content] : reader.documents()) {
    std::string name = document;
    std::ranges::replace(name, kFolderMark, '/');
    if (name == kGenerationFile || text::is_tokenizer_file(name)) model.tokenizer_files_[name] = content;
  }
  return model;
}

ModelSource ModelSource::open(const fs::path& name) {
  const fs::path path = locate(name, HubPart::weights);
  if (!fs::exists(path))
    refuse("{} does not exist; give a model folder, a run folder or a checkpoint", path.string());
  if (const std::optional<fs::path> folder = io::resolve_checkpoint(path))
    return from_checkpoint(io::CheckpointReader(*folder));
  if (!fs::exists(path / kConfig)) {
    refuse("{} holds neither a checkpoint nor a config.json; give a model folder, or a run that has saved",
           path.string());
  }
  ModelSource model = from_config(path);
  model.path_ = path;
  model.safetensors_ =
      with_unfused_experts(with_unwrapped_names(io::open_safetensors(path), path), model.config_);
  return model;
}

void ModelSource::read_tokenizer_files(const fs::path& folder) {
  tokenizer_files_ = text::read_tokenizer_files(folder);
  if (fs::exists(folder / kGenerationFile))
    tokenizer_files_[kGenerationFile] = io::read_text(folder / kGenerationFile);
}

const io::TensorSource* ModelSource::weights() const {
  if (first_layers_) return first_layers_.get();
  return checkpoint_ ? &checkpoint_->source(io::Section::model) : safetensors_.get();
}

std::optional<int32_t> ModelSource::end_token() const {
  if (config_.end_tokens.empty()) return {};
  return config_.end_tokens.front();
}

std::shared_ptr<const text::Tokenizer> ModelSource::tokenizer() const {
  if (!tokenizer_ && text::holds_vocabulary(tokenizer_files_)) {
    text::TokenizerFiles files = tokenizer_files_;
    files.erase(kGenerationFile);
    const auto model_type = checkpoint_ ? std::nullopt : std::optional<std::string>(config_.family);
    take_tokenizer(text::tokenizer_from_files(std::move(files), path_.string(), end_token(), model_type));
  }
  return tokenizer_;
}

std::shared_ptr<const text::Tokenizer> ModelSource::readable_tokenizer() const {
  try {
    return tokenizer();
  } catch (const InputError&) {
    return nullptr;
  }
}

void ModelSource::take_tokenizer(std::shared_ptr<const text::Tokenizer> tokenizer) const {
  tokenizer_ = std::move(tokenizer);
  std::erase_if(tokenizer_files_, [](const auto& file) { return file.first != kGenerationFile; });
  tokenizer_files_.insert(tokenizer_->files().begin(), tokenizer_->files().end());
}

const io::Documents& ModelSource::tokenizer_files() const {
  readable_tokenizer();
  return tokenizer_files_;
}

bool ModelSource::doubts_listed_ends() const {
  constexpr const char* kKey = "eos_token_id";
  const bool was_overridden =
      checkpoint_ && checkpoint_->documents().contains(kBaseConfig) &&
      Json::parse(checkpoint_->document(kBaseConfig), kBaseConfig)[kKey] != config_json_[kKey];
  const std::optional<int32_t> end = tokenizer() ? tokenizer()->end_token() : std::nullopt;
  return end && *end < config_.vocab_size && !was_overridden && !overrides_.contains(kKey) &&
         std::ranges::count(config_.end_tokens, *end) == 0;
}

// Without a file, what `transformers` would take from the config.
Json ModelSource::generation_settings() const {
  if (const auto file = tokenizer_files_.find(kGenerationFile); file != tokenizer_files_.end())
    return Json::parse(file->second, (path_ / kGenerationFile).string());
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
  for (const int64_t id : text::listed_end_ids(generation_settings()))
    ids.push_back(static_cast<int32_t>(id));
  if (doubts_listed_ends())
    std::erase_if(ids, [&](int32_t id) { return !text::may_end_text(*tokenizer_, id); });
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
    if (values.contains(key) && tokenizer_files_.contains(kGenerationFile))
      tokenizer_files_[kGenerationFile] = generation_settings().set(key, config_json_[key]).dump(2) + "\n";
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
                                    ? text::ChatEncoder(*tokenizer(), template_setting).template_text()
                                    : std::string(recorded_template);
    if (!trained.empty()) text::set_chat_template(tokenizer_files_, trained);
  }
  Json settings = generation_settings();
  std::vector<int64_t> ends = text::listed_end_ids(settings);
  if (!end_of_turn) return;
  if (std::find(ends.begin(), ends.end(), *end_of_turn) == ends.end()) {
    ends.insert(ends.begin(), *end_of_turn);
    settings.set("eos_token_id", Json::array_of(ends)).erase("_from_model_config");
  } else if (tokenizer_files_.contains(kGenerationFile)) {
    return;
  }
  tokenizer_files_[kGenerationFile] = settings.dump(2) + "\n";
}

void ModelSource::keep_layers(int count) {
  WEFT_ASSERT(!first_layers_ && count <= config_.layers());
  config_.blocks.resize(count);
  if (weights() != nullptr) first_layers_ = std::make_unique<FirstLayers>(*weights(), config_);
}

void ModelSource::replace_tokenizer(const fs::path& name) {
  std::shared_ptr<const text::Tokenizer> named =
      text::load_tokenizer(locate(name, HubPart::tokenizer), end_token());
  const std::shared_ptr<const text::Tokenizer> own = weights() != nullptr ? readable_tokenizer() : nullptr;
  // A model that release e96c9fd trained has learnt the end token that it chose.
  if (checkpoint_ && own && own->end_token() != named->end_token() &&
      own->end_token() == named->first_rules().end_token() &&
      own->first_rules_fingerprint() == named->first_rules_fingerprint()) {
    return;
  }
  if (own && !spell_alike(*own, *named)) {
    tokenizer_warning_ = fmt::format(
        "the weights of {} were trained with another tokenizer than {}, whose ids mean other tokens to them; "
        "name no tokenizer to use the model's own",
        path_.string(), name.string());
  } else if (!own && weights() != nullptr && !checkpoint_ &&
             named->vocab_size() * 4 < config_.vocab_size * 3) {
    tokenizer_warning_ = fmt::format(
        "the weights of {} have {} ids and the tokenizer {} has {}, so they were probably trained with "
        "another tokenizer",
        path_.string(), config_.vocab_size, name.string(), named->vocab_size());
  }
  take_tokenizer(std::move(named));
}

io::Documents model_documents(const ModelSource& model) {
  io::Documents documents;
  for (const auto& [file, content] : model.tokenizer_files()) {
    std::string name = file;
    std::ranges::replace(name, '/', kFolderMark);
    documents[name] = content;
  }
  documents[kConfig] = model.config_json().dump(2) + "\n";
  if (model.base_config_json() != model.config_json())
    documents[kBaseConfig] = model.base_config_json().dump(2) + "\n";
  return documents;
}

}  // namespace weft::hf
