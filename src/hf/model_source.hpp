// Where a model comes from: a config alone, a Hugging Face folder, or a checkpoint.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>

#include "base/json.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "model/config.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::hf {

constexpr const char* kGenerationFile = "generation_config.json";

class ModelSource {
 public:
  // Here and below, a path may also be a Hub name: see hub_cache.hpp.
  static ModelSource from_config(const std::filesystem::path& path);
  // A model folder, a run folder or a checkpoint.
  static ModelSource open(const std::filesystem::path& name);
  static ModelSource from_checkpoint(io::CheckpointReader checkpoint);

  const std::filesystem::path& path() const { return path_; }
  const Json& config_json() const { return config_json_; }
  // The config without this run's overrides.
  const Json& base_config_json() const { return base_config_json_; }
  const model::DecoderConfig& config() const { return config_; }
  // Null for fresh weights.
  const io::TensorSource* weights() const;
  // Null unless this is a checkpoint.
  const io::CheckpointReader* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  // The tokenizer's files and the generation settings, which go with the weights into checkpoints and
  // exports.
  const io::Documents& tokenizer_files() const;
  // Null if the model has none.
  std::shared_ptr<const text::Tokenizer> tokenizer() const;
  // Null also if weft cannot run it. Such a model still trains on token files.
  std::shared_ptr<const text::Tokenizer> readable_tokenizer() const;
  // Empty unless `replace_tokenizer` gave trained weights another model's tokenizer.
  const std::string& tokenizer_warning() const { return tokenizer_warning_; }
  // Whether the config's `eos_token_id` lacks the tokenizer's end token, and not by an override.
  bool doubts_listed_ends() const;
  // The ids at which the config, the generation settings or the tokenizer say that a text ends.
  std::vector<int32_t> stop_tokens() const;

  // The overrides stay in force.
  void replace_config(const Json& config);
  // `values` maps dotted keys to JSON texts, and takes the place of any earlier overrides.
  void override_config(const std::map<std::string, std::string>& values);
  // For a run that opens its own checkpoint: goes back to the config as it was before that run's overrides.
  void undo_saved_overrides();
  // For a run on conversations. Makes the companions hold the template that `template_setting` picks, or else
  // `recorded_template`, the text that a token file was made with, and makes generation stop at
  // `end_of_turn`.
  void adopt_chat(std::string_view template_setting, std::optional<int32_t> end_of_turn,
                  std::string_view recorded_template = {});
  // Drops the later layers from `config` and `weights`, but not from `config_json`, so this is not for
  // saving.
  void keep_layers(int count);
  // `name` is a path, or "bytes".
  void replace_tokenizer(const std::filesystem::path& name);

 private:
  void read_tokenizer_files(const std::filesystem::path& folder);
  void take_tokenizer(std::shared_ptr<const text::Tokenizer> tokenizer) const;
  std::optional<int32_t> end_token() const;
  Json generation_settings() const;

  std::filesystem::path path_;
  Json base_config_json_;
  std::map<std::string, std::string> overrides_;
  Json config_json_;
  model::DecoderConfig config_;
  mutable io::Documents tokenizer_files_;  // Making the tokenizer revises its files.
  std::unique_ptr<io::TensorSource> safetensors_;
  std::optional<io::CheckpointReader> checkpoint_;
  std::unique_ptr<io::TensorSource> first_layers_;
  mutable std::shared_ptr<const text::Tokenizer> tokenizer_;
  std::string tokenizer_warning_;
};

// The documents by which a checkpoint gives back this model's config and companions.
io::Documents model_documents(const ModelSource& model);

}  // namespace weft::hf
