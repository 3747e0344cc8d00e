// Parsed TOML together with its text, so that a message can show a value as it was typed.
#pragma once

#include <toml++/toml.h>

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/json.hpp"

namespace weft::options {

class TomlDocument {
 public:
  // A run file. A string whose backslashes are no escapes is read with them, and `has_bad_escape` tells so.
  static TomlDocument of_file(std::string text, const std::string& origin);
  // One value, in TOML or else in JSON. None if `text` is neither.
  static std::optional<TomlDocument> of_value(const std::string& text, const std::string& origin);
  // One string, which is `text` itself.
  static TomlDocument of_text(const std::string& text);

  const toml::table& table() const { return table_; }
  const toml::node& value() const { return *table_.get("value"); }
  bool is_file() const { return is_file_; }

  std::string shown(const toml::node& node) const;
  // Whether `node` is or holds a string such as "C:\data".
  bool has_bad_escape(const toml::node& node) const;

 private:
  bool parse_value(std::string_view text);

  std::string text_;
  toml::table table_;
  bool is_file_ = false;
  std::set<toml::source_index> lines_with_bad_escapes_;
};

// The parser limits the nesting of values but not of dotted keys, and frees both by recursion.
void check_key_depth(std::string_view text, const std::string& origin);

// On one line. TOML has no null, so the text "null" stands for it. Saved settings are compared in this
// spelling, and toml++'s writer has another, in which 3e-4 is 0.00029999999999999997.
std::string toml_text(const Json& value);

}  // namespace weft::options
