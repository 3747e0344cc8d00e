#include "options/typed_path.hpp"

#include <glob.h>

#include <cstdlib>
#include <string_view>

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

}  // namespace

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
