#include "options/toml_text.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace weft::options {

std::string toml_text(const Json& value) {
  if (value.is_null()) return "\"null\"";
  std::vector<std::string> parts;
  if (value.is_array()) {
    for (const Json& item : value.items()) parts.push_back(toml_text(item));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (!value.is_object()) {
    // JSON's strings and numbers are also TOML's, but for this one control character.
    std::string text;
    for (const char letter : value.dump()) text += letter == '\x7f' ? "\\u007f" : std::string(1, letter);
    return text;
  }
  for (const std::string& key : value.keys()) {
    const bool is_bare =
        !key.empty() && key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
    parts.push_back(fmt::format("{} = {}", is_bare ? key : toml_text(key), toml_text(value[key])));
  }
  return fmt::format("{{{}}}", fmt::join(parts, ", "));
}

std::string with_quoted_paths(std::string_view list) {
  std::string quoted;
  std::string_view key;
  for (size_t begin = 0, end = 0; begin < list.size(); begin = end + 1) {
    end = std::min(list.find_first_of(key.empty() ? "[]{},=" : "]},", begin), list.size());
    std::string_view word = list.substr(begin, end - begin);
    while (word.starts_with(' ')) word.remove_prefix(1);
    while (word.ends_with(' ')) word.remove_suffix(1);
    const std::string_view sign = list.substr(end, 1);
    const bool stays = word.empty() || word[0] == '"' || word[0] == '\'' || sign == "=" || key == "weight";
    quoted += stays ? std::string(word) : Json(word).dump();
    quoted += sign;
    key = sign == "=" ? word : "";
  }
  return quoted;
}

}  // namespace weft::options
