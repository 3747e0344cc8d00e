// model.override: new values for some keys of config.json.
#pragma once

#include <map>
#include <string>

#include "base/json.hpp"
#include "hf/families.hpp"

namespace weft::hf {

// Dotted keys, and JSON texts.
using ConfigOverrides = std::map<std::string, std::string>;

// Refuses a key that would have no effect, and a value that changes the model's shape. A RoPE setting may
// come in either spelling, whichever the config uses.
Json overridden_config(const Json& config, const ConfigOverrides& values);

// A config.json as a run uses it.
struct ModelConfig {
  explicit ModelConfig(Json config, ConfigOverrides values = {})
      : base(std::move(config)),
        overrides(std::move(values)),
        json(overridden_config(base, overrides)),
        architecture(read_architecture(json)) {}

  Json base;
  ConfigOverrides overrides;
  Json json;  // With the overrides.
  Architecture architecture;
};

}  // namespace weft::hf
