// Where a model comes from: a config alone, a Hugging Face folder, or a checkpoint.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/checkpoint.hpp"
#include "io/json.hpp"
#include "io/text/tokenizer.hpp"
#include "model/config.hpp"

namespace weft {

class ModelSource {
 public:
  static ModelSource from_config(const std::filesystem::path& path);
  // A model folder, a run folder or a checkpoint.
  static ModelSource open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const Json& config_json() const { return config_json_; }
  const DecoderConfig& config() const { return config_; }
  // Null for fresh weights.
  const TensorSource* weights() const;
  // Null unless this is a checkpoint.
  const CheckpointReader* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  // The tokenizer's files and the generation settings, which go with the weights into checkpoints and
  // exports.
  const Documents& companions() const { return companions_; }
  // Null if the model has none.
  std::shared_ptr<const Tokenizer> tokenizer() const;

  void replace_config(const Json& config);
  // Drops the later layers from `config` and `weights`, but not from `config_json`, so this is not for
  // saving.
  void keep_layers(int count);
  // `name` is a path, or "bytes".
  void replace_tokenizer(const std::filesystem::path& name);

 private:
  void read_companions(const std::filesystem::path& folder);
  std::optional<int32_t> end_token() const;

  std::filesystem::path path_;
  Json config_json_;
  DecoderConfig config_;
  Documents companions_;
  std::unique_ptr<TensorSource> safetensors_;
  std::optional<CheckpointReader> checkpoint_;
  std::unique_ptr<TensorSource> first_layers_;
  mutable std::shared_ptr<const Tokenizer> tokenizer_;
};

// The documents by which a checkpoint gives back this model's config and companions.
Documents model_documents(const ModelSource& model);

}  // namespace weft
