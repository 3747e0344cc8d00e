#include "hf/model_source.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "hf/adapter.hpp"
#include "hf/hub_cache.hpp"
#include "hf/new_tokens.hpp"
#include "hf/quantized_weights.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/safetensors/safetensors.hpp"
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

io::Documents companions_in(const fs::path& folder) {
  io::Documents files = text::read_tokenizer_files(folder);
  if (fs::exists(folder / kGenerationFile)) files[kGenerationFile] = io::read_text(folder / kGenerationFile);
  return files;
}

// Some trainers put the base model's config.json beside an adapter.
bool holds_only_an_adapter(const fs::path& folder) {
  return fs::exists(folder / kAdapterConfigFile) && !fs::exists(folder / io::kSafetensorsFile) &&
         !fs::exists(folder / io::kSafetensorsIndex);
}

Json saved_config(const io::CheckpointReader& checkpoint, bool before_overrides) {
  const char* name = before_overrides && checkpoint.documents().contains(kBaseConfig) ? kBaseConfig : kConfig;
  return Json::parse(checkpoint.document(name), (checkpoint.folder() / name).string());
}

}  // namespace

ModelSource ModelSource::from_config(const fs::path& path, const ModelEdits& edits) {
  fs::path file = locate(path, HubPart::config);
  if (fs::is_directory(file)) file /= kConfig;
  ModelSource model(file, ModelConfig(without_quantization(io::read_json(file)), edits.overrides));
  model.take_companions(companions_in(file.parent_path()), edits);
  return model;
}

ModelSource ModelSource::from_checkpoint(io::CheckpointReader checkpoint, const ModelEdits& edits) {
  ModelSource model(checkpoint.folder(),
                    ModelConfig(saved_config(checkpoint, edits.resumes), edits.overrides));
  io::Documents files;
  for (const auto& [document, content] : model.checkpoint_.emplace(std::move(checkpoint)).documents()) {
    std::string name = document;
    std::ranges::replace(name, kFolderMark, '/');
    if (name == kGenerationFile || text::is_tokenizer_file(name)) files[name] = content;
  }
  if (const io::CheckpointReader& saved = *model.checkpoint_;
      saved.documents().contains(kAdapterConfigFile)) {
    model.stored_adapter_ =
        Json::parse(saved.document(kAdapterConfigFile), (saved.folder() / kAdapterConfigFile).string());
    if (!edits.keeps_adapter) model.merge(nullptr);
  }
  model.take_companions(std::move(files), edits);
  return model;
}

// The base model is where the config says, seen from the folder or from here.
ModelSource ModelSource::from_adapter(const fs::path& folder, const ModelEdits& edits) {
  const Json config = io::read_json(folder / kAdapterConfigFile);
  read_adapter_config(config);
  fs::path base = config.get_string("base_model_name_or_path");
  for (const fs::path& near : {folder / ".." / base, folder / base}) {
    if (!base.empty() && fs::exists(near / kConfig)) base = near;
  }
  base = locate(base, HubPart::weights);
  if (holds_only_an_adapter(base) || (!fs::exists(base / kConfig) && !io::resolve_checkpoint(base)))
    refuse("{} is {}, which is no model; put the base model's folder there",
           config["base_model_name_or_path"].where(), base.string());
  ModelSource model = open(base, {.overrides = edits.overrides, .tokenizer = edits.tokenizer});
  model.path_ = folder;
  model.stored_adapter_ = config;
  std::unique_ptr<io::TensorSource> adapter = open_adapter_tensors(folder, model.config());
  if (const io::TensorInfo* table = adapter->find(model.config().names.token_embedding + ".weight"))
    model.grow_vocabulary(table->rows());
  model.merge(std::move(adapter));
  if (io::Documents files = companions_in(folder); text::holds_vocabulary(files)) {
    model.take_companions(std::move(files), edits);
  } else {
    model.add_special_tokens(edits.special_tokens);
  }
  return model;
}

// Without an `adapter`, the weights hold their own.
void ModelSource::merge(std::unique_ptr<io::TensorSource> adapter) {
  const io::TensorSource& base = *weights();
  const io::TensorSource& factors = adapter ? *sources_.emplace_back(std::move(adapter)) : base;
  sources_.push_back(merge_adapter(base, factors, read_adapter_config(stored_adapter_),
                                   config_file.architecture, path_.string()));
}

void ModelSource::grow_vocabulary(int64_t ids) {
  if (ids <= config().vocab_size) return;
  config_file = ModelConfig(with_vocab_size(config_file.base, ids), config_file.overrides);
  if (weights() != nullptr) sources_.push_back(with_grown_tables(*weights(), config()));
}

void ModelSource::add_special_tokens(const std::vector<std::string>& tokens) {
  if (tokens.empty()) return;
  const ModelTokenizer::Pointer old = own_tokenizer.get();
  if (!old)
    refuse("data.special_tokens is given, but {} has no tokenizer; give data.tokenizer", path_.string());
  own_tokenizer = ModelTokenizer(
      text::tokenizer_from_files(with_special_tokens(*old, tokens), path_.string(), old->end_token()));
  grow_vocabulary(tokenizer()->vocab_size());
}

ModelSource ModelSource::open(const fs::path& name, const ModelEdits& edits) {
  const fs::path path = locate(name, HubPart::weights);
  if (!fs::exists(path))
    refuse("{} does not exist; give a model folder, a run folder or a checkpoint", path.string());
  if (const std::optional<fs::path> folder = io::resolve_checkpoint(path))
    return from_checkpoint(io::CheckpointReader(*folder), edits);
  if (holds_only_an_adapter(path)) return from_adapter(path, edits);
  if (!fs::exists(path / kConfig)) {
    refuse("{} holds neither a checkpoint nor a config.json; give a model folder, or a run that has saved",
           path.string());
  }
  const Json config = io::read_json(path / kConfig);
  ModelSource model(path, ModelConfig(without_quantization(config), edits.overrides));
  auto renamed = std::make_unique<RenamedTensors>(open_decoded(path, config));
  for (const io::TensorInfo& tensor : renamed->source().tensors())
    renamed->add(tensor, with_own_prefix(tensor.name, model.config_file.architecture.tensors.other_prefixes));
  model.sources_.push_back(std::move(renamed));
  if (fs::exists(path / kAdapterConfigFile))
    model.warning_ = fmt::format(
        "{} holds a whole model, so the adapter beside it is not used; to use that, give it a folder of its "
        "own",
        path.string());
  model.take_companions(companions_in(path), edits);
  return model;
}

const io::TensorSource* ModelSource::weights() const {
  if (!sources_.empty()) return sources_.back().get();
  return checkpoint_ ? &checkpoint_->source() : nullptr;
}

void ModelSource::take_companions(io::Documents files, const ModelEdits& edits) {
  if (auto file = files.extract(kGenerationFile)) {
    generation = {.origin = (path_ / kGenerationFile).string(), .file = std::move(file.mapped())};
    for (const char* key : kTokenIdKeys) {
      if (config_file.overrides.contains(key))
        generation.set(generation.settings({}).set(key, text_setting(config_file.json, key)));
    }
  }
  const std::vector<int32_t>& ends = config().end_tokens;
  const auto end = ends.empty() ? std::nullopt : std::optional(ends.front());
  // A checkpoint's files already follow the tokenizer class of the model's type.
  const auto type = checkpoint_ ? std::nullopt : std::optional(config().family);
  own_tokenizer = {std::move(files), [origin = path_.string(), end, type](const text::TokenizerFiles& own) {
                     return text::tokenizer_from_files(own, origin, end, type);
                   }};
  if (!edits.tokenizer.empty()) take_tokenizer(edits.tokenizer, end);
  add_special_tokens(edits.special_tokens);
}

void ModelSource::take_tokenizer(const fs::path& name, std::optional<int32_t> end_token) {
  const ModelTokenizer::Pointer named = text::load_tokenizer(locate(name, HubPart::tokenizer), end_token);
  const ModelTokenizer::Pointer own = weights() != nullptr ? own_tokenizer.readable() : nullptr;
  // A model that release e96c9fd trained has learnt the end token that it chose.
  if (checkpoint_ && own && own->end_token() != named->end_token() &&
      own->end_token() == named->first_rules().end_token() &&
      own->first_rules_fingerprint() == named->first_rules_fingerprint()) {
    return;
  }
  if (own && !spell_alike(*own, *named)) {
    warning_ = fmt::format(
        "the weights of {} were trained with another tokenizer than {}, whose ids mean other tokens to them; "
        "name no tokenizer to use the model's own",
        path_.string(), name.string());
  } else if (!own && weights() != nullptr && !checkpoint_ &&
             named->vocab_size() * 4 < config().vocab_size * 3) {
    warning_ = fmt::format(
        "the weights of {} have {} ids and the tokenizer {} has {}, so they were probably trained with "
        "another tokenizer",
        path_.string(), config().vocab_size, name.string(), named->vocab_size());
  }
  own_tokenizer = ModelTokenizer(named);
}

io::Documents companion_files(const ModelSource& model) {
  io::Documents files = model.own_tokenizer.files();
  if (model.generation.file) files[kGenerationFile] = *model.generation.file;
  return files;
}

io::Documents model_documents(const ModelSource& model) {
  io::Documents documents;
  for (const auto& [file, content] : companion_files(model)) {
    std::string name = file;
    std::ranges::replace(name, '/', kFolderMark);
    documents[name] = content;
  }
  const ModelConfig& config = model.config_file;
  documents[kConfig] = config.json.dump(2) + "\n";
  if (config.base != config.json) documents[kBaseConfig] = config.base.dump(2) + "\n";
  if (const std::optional<model::LoraSpec>& lora = model.config().tuning.lora)
    documents[kAdapterConfigFile] = adapter_config(*lora, model.config(), model.adapter_base).dump(2) + "\n";
  return documents;
}

bool was_overridden(const ModelSource& model, const std::string& key) {
  return model.config_file.overrides.contains(key) ||
         (model.checkpoint() != nullptr &&
          saved_config(*model.checkpoint(), true)[key] != model.config_file.json[key]);
}

}  // namespace weft::hf
