// generation_config.json, by which `transformers` generates, whatever the config says.
#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"

namespace weft::hf {

constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kTokenIdKeys[] = {"bos_token_id", "eos_token_id", "pad_token_id"};

struct GenerationConfig {
  std::string origin;
  std::optional<std::string> file;  // Its text, which is passed on as it came unless a setting changes.

  // Without a file, what `transformers` would take from the model's `config`.
  Json settings(const Json& config) const;
  void set(const Json& settings) { file = settings.dump(2) + "\n"; }
  // For a run on conversations.
  void stop_at(int32_t end_of_turn, const Json& config);
};

}  // namespace weft::hf
