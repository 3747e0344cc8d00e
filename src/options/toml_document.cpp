#include "options/toml_document.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.hpp"
#include "options/typed_path.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::options {
namespace {

constexpr int kMaxKeyParts = 64;
constexpr size_t kMaxLinesWithBadEscapes = 4096;  // Each costs a pass over the file.

size_t start_of_line(std::string_view text, toml::source_index line) {
  size_t start = 0;
  for (; line > 1 && start < text.size(); --line)
    start = std::min(text.find('\n', start), text.size() - 1) + 1;
  return start;
}

}  // namespace

void check_key_depth(std::string_view text, const std::string& origin) {
  int dots = 0;
  bool in_comment = false;
  for (const char letter : text) {
    in_comment = letter == '#' || (in_comment && letter != '\n');
    if (letter == '\n' || letter == '=' || letter == ',') dots = 0;
    if (letter == '.' && !in_comment && ++dots > kMaxKeyParts) {
      refuse("{}: a key has more than {} parts", origin, kMaxKeyParts);
    }
  }
}

TomlDocument TomlDocument::of_file(std::string text, const std::string& origin) {
  check_key_depth(text, origin);
  TomlDocument document;
  document.text_ = std::move(text);
  document.is_file_ = true;
  for (auto& lines = document.lines_with_bad_escapes_;;) {
    try {
      document.table_ = toml::parse(document.text_);
      return document;
    } catch (const toml::parse_error& error) {
      const toml::source_index line = error.source().begin.line;
      if (lines.size() == kMaxLinesWithBadEscapes || !lines.insert(line).second ||
          !escape_backslashes(document.text_, start_of_line(document.text_, line)))
        refuse("{}, line {}: not valid TOML: {}", origin, line, error.description());
    }
  }
}

bool TomlDocument::parse_value(std::string_view text) try {
  text_ = fmt::format("value = {}{}", text.starts_with('.') ? "0" : "", text);
  table_ = toml::parse(text_);
  return table_.size() == 1;
} catch (const toml::parse_error&) {
  return false;
}

std::optional<TomlDocument> TomlDocument::of_value(const std::string& text, const std::string& origin) {
  check_key_depth(text, origin);
  TomlDocument document;
  if (document.parse_value(text)) return document;
  if (!text.starts_with('[') && !text.starts_with('{')) return std::nullopt;
  try {
    if (document.parse_value(toml_text(Json::parse(text, origin)))) return document;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): then it is neither.
  }
  return std::nullopt;
}

TomlDocument TomlDocument::of_text(const std::string& text) {
  TomlDocument document;
  document.table_.insert("value", text);
  return document;
}

std::string TomlDocument::shown(const toml::node& node) const {
  if (node.is_table()) return "a table";
  if (node.is_array()) return "a list";
  if (node.is_string()) return fmt::format("\"{:.80}\"", node.as_string()->get());
  size_t begin = start_of_line(text_, node.source().begin.line);
  for (auto column = node.source().begin.column; column > 1 && begin < text_.size(); --column)
    begin += std::max(text::first_character(std::string_view(text_).substr(begin)).bytes, 1);
  return text_.substr(begin, std::min<size_t>(text_.find_first_of(" \t\r\n,]}#", begin) - begin, 80));
}

bool TomlDocument::has_bad_escape(const toml::node& node) const {
  if (lines_with_bad_escapes_.empty()) return false;
  if (const toml::array* list = node.as_array())
    return std::any_of(list->begin(), list->end(),
                       [&](const toml::node& item) { return has_bad_escape(item); });
  if (const toml::table* table = node.as_table())
    return std::any_of(table->begin(), table->end(),
                       [&](const auto& entry) { return has_bad_escape(entry.second); });
  return node.is_string() && node.as_string()->get().find('\\') != std::string::npos &&
         lines_with_bad_escapes_.lower_bound(node.source().begin.line) !=
             lines_with_bad_escapes_.upper_bound(node.source().end.line);
}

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

}  // namespace weft::options
