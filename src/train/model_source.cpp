#include "train/model_source.hpp"

#include <cstdlib>

#include "core/error.hpp"
#include "io/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/safetensors.hpp"
#include "model/families.hpp"
#include "train/unfused_experts.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kGeneration = "generation_config.json";
constexpr std::array kCompanions{
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "merges.txt",     "tokenizer.model",       "chat_template.jinja",     kGeneration};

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
  const fs::path file = fs::is_directory(path) ? path / kConfig : path;
  ModelSource model;
  model.path_ = file;
  model.replace_config(Json::read(file));
  model.read_companions(file.parent_path());
  return model;
}

ModelSource ModelSource::open(const fs::path& path) {
  if (!fs::exists(path))
    refuse("{} does not exist; give a model folder, a run folder or a checkpoint", path.string());
  ModelSource model;
  if (const std::optional<fs::path> folder = resolve_checkpoint(path)) {
    model.path_ = *folder;
    const CheckpointReader& reader = model.checkpoint_.emplace(*folder);
    model.replace_config(Json::parse(reader.document(kConfig), (*folder / kConfig).string()));
    for (const char* name : kCompanions) {
      if (reader.documents().contains(name)) model.companions_[name] = reader.document(name);
    }
    return model;
  }
  if (!fs::exists(path / kConfig)) {
    refuse("{} holds neither a checkpoint nor a config.json; give a model folder, or a run that has saved",
           path.string());
  }
  model = from_config(path);
  model.path_ = path;
  model.safetensors_ = with_unfused_experts(open_safetensors(path), model.config_);
  return model;
}

void ModelSource::read_companions(const fs::path& folder) {
  for (const char* name : kCompanions) {
    if (fs::exists(folder / name)) companions_[name] = read_file(folder / name);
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

void ModelSource::replace_config(const Json& config) {
  config_ = read_decoder_config(config);
  config_json_ = config;
}

void ModelSource::keep_layers(int count) {
  WEFT_ASSERT(!first_layers_ && count <= config_.layers());
  config_.blocks.resize(count);
  if (weights() != nullptr) first_layers_ = std::make_unique<FirstLayers>(*weights(), config_);
}

void ModelSource::replace_tokenizer(const fs::path& name) {
  tokenizer_ = load_tokenizer(name, end_token());
  std::erase_if(companions_, [](const auto& file) { return file.first != kGeneration; });
  companions_.insert(tokenizer_->files().begin(), tokenizer_->files().end());
}

Documents model_documents(const ModelSource& model) {
  Documents documents = model.companions();
  documents[kConfig] = model.config_json().dump(2) + "\n";
  return documents;
}

}  // namespace weft
