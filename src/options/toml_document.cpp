#include "options/toml_document.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "options/toml_text.hpp"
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

bool is_toml_string(const std::string& quoted) try {
  return !toml::parse("value = " + quoted).empty();
} catch (const toml::parse_error&) {
  return false;
}

// Doubles the backslashes in those strings of a line that TOML refuses. False if there is none.
bool escape_backslashes(std::string& text, toml::source_index line) {
  bool found = false;
  for (size_t at = start_of_line(text, line); (at = text.find_first_of("\"'#\n", at)) != std::string::npos;) {
    const char quote = text[at];
    const size_t end = text.find_first_of({quote, '\n'}, at + 1);
    if (quote == '#' || quote == '\n' || end == std::string::npos || text[end] != quote) break;
    const std::string typed = text.substr(at, end + 1 - at);
    std::string kept = typed;
    if (typed.find('\\') != std::string::npos && !is_toml_string(typed)) {
      kept.clear();
      for (const char letter : typed) kept.append(letter == '\\' ? 2 : 1, letter);
      text.replace(at, typed.size(), kept);
      found = true;
    }
    at += kept.size();
  }
  return found;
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
          !escape_backslashes(document.text_, line))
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

}  // namespace weft::options
