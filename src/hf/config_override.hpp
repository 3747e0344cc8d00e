// model.override: new values for some keys of config.json.
#pragma once

#include <map>
#include <string>

#include "base/json.hpp"

namespace weft::hf {

// `values` maps dotted keys to JSON texts. Refuses a key that would have no effect, and a value that changes
// the model's shape. A rotary setting may come in either spelling, whichever the config uses.
Json overridden_config(const Json& config, const std::map<std::string, std::string>& values);

}  // namespace weft::hf
