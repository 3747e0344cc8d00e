// Checks one value against its key's type and limits, and stores it.
#pragma once

#include "options/options.hpp"
#include "options/toml_document.hpp"

namespace weft::options {

// Where a value stands.
struct ValueOrigin {
  const TomlDocument& document;
  std::string where;                  // "run.toml, line 3" or "command line"
  const std::filesystem::path& base;  // What a relative path starts from.
};

void read_value(const Option& option, const toml::node& node, const ValueOrigin& origin);

// Reads model.override.`name`. A table is taken apart, so that it changes only the keys that it names.
void read_config_value(ConfigValues& values, const std::string& name, const toml::node& node,
                       const ValueOrigin& origin);

}  // namespace weft::options
