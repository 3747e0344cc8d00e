// Where a model comes from: a config alone, a Hugging Face folder, a PEFT folder, or a checkpoint.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "hf/config_override.hpp"
#include "hf/generation_config.hpp"
#include "hf/model_tokenizer.hpp"
#include "io/checkpoint/checkpoint.hpp"

namespace weft::hf {

// What a run or a command changes in the model that it opens.
struct ModelEdits {
  ConfigOverrides overrides;
  std::filesystem::path tokenizer;  // A path or "bytes". Empty for the model's own.
  bool resumes = false;             // The checkpoint is the run's own, so its earlier overrides are undone.
  bool keeps_adapter = false;       // A checkpoint's adapter stays among its tensors, and is not merged.
  std::vector<std::string> special_tokens{};
};

class ModelSource {
 public:
  // Here and below, a path may also be a Hub name: see hub_cache.hpp.
  static ModelSource from_config(const std::filesystem::path& path, const ModelEdits& edits = {});
  // A model folder, a PEFT folder, a run folder or a checkpoint.
  static ModelSource open(const std::filesystem::path& name, const ModelEdits& edits = {});
  static ModelSource from_checkpoint(io::CheckpointReader checkpoint, const ModelEdits& edits = {});

  const std::filesystem::path& path() const { return path_; }
  // As stored, but with any adapter merged and any new tokens: `import_tensors` makes parameters of them.
  // Null for fresh weights.
  const io::TensorSource* weights() const;
  // Null unless this is a checkpoint.
  const io::CheckpointReader* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  // The adapter_config.json of a PEFT folder or of a LoRA run's checkpoint. Otherwise null.
  const Json& stored_adapter() const { return stored_adapter_; }
  // Empty unless the edits gave trained weights another model's tokenizer, or an adapter was passed over.
  const std::string& warning() const { return warning_; }

  const model::DecoderConfig& config() const { return config_file.architecture.decoder; }
  std::shared_ptr<const text::Tokenizer> tokenizer() const { return own_tokenizer.get(); }

  ModelConfig config_file;
  ModelTokenizer own_tokenizer;
  GenerationConfig generation;
  // Of a LoRA run: what it names its base model, and the values that it starts from, unless they are fresh or
  // among the weights.
  std::string adapter_base;
  std::unique_ptr<io::TensorSource> starting_adapter;

 private:
  ModelSource(std::filesystem::path path, ModelConfig config)
      : config_file(std::move(config)), path_(std::move(path)) {}
  static ModelSource from_adapter(const std::filesystem::path& folder, const ModelEdits& edits);
  void merge(std::unique_ptr<io::TensorSource> adapter);
  void grow_vocabulary(int64_t ids);
  void add_special_tokens(const std::vector<std::string>& tokens);
  void take_companions(io::Documents files, const ModelEdits& edits);
  void take_tokenizer(const std::filesystem::path& name, std::optional<int32_t> end_token);

  std::filesystem::path path_;
  // Each may be a view of those before it, or of the checkpoint. The last is the weights.
  std::vector<std::unique_ptr<io::TensorSource>> sources_;
  Json stored_adapter_;
  std::optional<io::CheckpointReader> checkpoint_;
  std::string warning_;
};

// The tokenizer's files and the generation settings.
io::Documents companion_files(const ModelSource& model);
// The documents by which a checkpoint gives back this model's config and tokenizer and generation files.
io::Documents model_documents(const ModelSource& model);
// Whether this run, or the one that wrote the checkpoint, gave the config's key a value of its own.
bool was_overridden(const ModelSource& model, const std::string& key);

}  // namespace weft::hf
