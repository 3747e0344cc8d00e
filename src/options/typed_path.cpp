#include "options/typed_path.hpp"

#include <glob.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "base/json.hpp"
#include "hf/hub_cache.hpp"
#include "io/files.hpp"

namespace weft::options {
namespace {

namespace fs = std::filesystem;

bool matches_a_file(const std::string& pattern) {
  glob_t matches{};
  const bool found = glob(pattern.c_str(), GLOB_NOESCAPE | GLOB_NOSORT, nullptr, &matches) == 0;
  globfree(&matches);
  return found;
}

// Gives back the backslashes that TOML has read as escapes, after the folders that are there as typed.
std::string with_escapes_undone(std::string_view text, const fs::path& base) {
  constexpr std::string_view kMeanings = "\b\t\n\f\r";
  constexpr std::string_view kLetters = "btnfr";
  std::string typed;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t escape = kMeanings.find(text[at]);
    std::error_code absent;
    if (escape == std::string_view::npos || fs::exists(base / text.substr(0, text.find('/', at)), absent)) {
      typed += text[at];
    } else {
      typed += {'\\', kLetters[escape]};
    }
  }
  return typed;
}

bool is_toml_string(const std::string& quoted) try {
  return !toml::parse("value = " + quoted).empty();
} catch (const toml::parse_error&) {
  return false;
}

}  // namespace

bool escape_backslashes(std::string& text, size_t line_start) {
  bool found = false;
  for (size_t at = line_start; (at = text.find_first_of("\"'#\n", at)) != std::string::npos;) {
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

bool names_something(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent) || matches_a_file(path) || matches_a_file(path.string() + ".*");
}

std::string mended_path(const std::string& text, const PathOrigin& origin) {
  const fs::path& base = origin.base;
  const std::string typed = origin.from_toml ? with_escapes_undone(text, base) : text;
  const fs::path mended = io::native_path(typed, base);
  if (mended.native() == text || names_something(base / text)) return text;
  const bool has_drive = typed.find(":\\") == 1 || typed.find(":/") == 1;
  if (has_drive || typed.starts_with(".\\") || typed.starts_with("..\\") || typed.starts_with("~\\") ||
      names_something(base / mended))
    return mended;
  if (mended.is_absolute() || origin.guess == WindowsGuess::kNeedsFile) return text;
  std::error_code absent;
  const bool has_folder =
      typed.starts_with("runs\\") || fs::is_directory((base / mended).parent_path(), absent);
  return has_folder || origin.guess == WindowsGuess::kAnyRelative ? mended.string() : text;
}

fs::path resolved_path(const std::string& text, const PathOrigin& origin) {
  if (origin.may_be_on_hub && hf::is_hub_name(text, origin.base)) return text;
  std::string name = mended_path(text, origin);
  // The shell leaves a ~ alone after "--key=".
  if (const char* home = std::getenv("HOME"); home != nullptr && name.starts_with("~/"))
    name = home + name.substr(1);
  const fs::path whole = origin.base / name;
  std::error_code unreadable;
  fs::path path = fs::weakly_canonical(whole.parent_path(), unreadable) / whole.filename();
  path = (unreadable ? whole : path).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

}  // namespace weft::options
