// Paths as people type them. This is the one place where weft reads a setting otherwise than it was written.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace weft::options {

// What it takes for a path with backslashes, which names nothing as typed, to be read as one from Windows.
// It always is if it starts with a drive, .\ or ..\, or if it names something when so read.
enum class WindowsGuess : uint8_t {
  kNeedsFile,
  kNeedsFolder,  // Or if the folder that it would lie in is there, or is runs/.
  kAnyRelative,  // Or if it is relative.
};

struct PathOrigin {
  std::filesystem::path base;  // What a relative path starts from.
  WindowsGuess guess = WindowsGuess::kNeedsFolder;
  bool from_toml = false;  // There "data\train.txt" has become a text with a tab.
  bool may_be_on_hub =
      false;  // A Hub name that is no file stays as it is, to be looked up when it is opened.
};

// Whether there is such a file or folder, or files with that prefix or pattern.
bool names_something(const std::filesystem::path& path);

// `text` itself, unless it is taken for a path from Windows.
std::string mended_path(const std::string& text, const PathOrigin& origin = {});

// The same, made absolute, with ~ for the home folder.
std::filesystem::path resolved_path(const std::string& text, const PathOrigin& origin);

// Doubles the backslashes in those strings of a line that TOML refuses, such as "C:\data". False if there is
// none.
bool escape_backslashes(std::string& text, size_t line_start);

// [{path=a.txt, weight=2}] as [{path="a.txt", weight=2}], since a shell takes quotes away.
std::string with_quoted_paths(std::string_view list);

}  // namespace weft::options
