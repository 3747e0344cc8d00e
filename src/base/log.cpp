#include "base/log.hpp"

#include <cstdio>
#include <mutex>
#include <string>

#include "base/error.hpp"

namespace weft::inline base {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";
std::mutex mutex;
bool live_line_shown = false;
bool (*log_is_unread)() = nullptr;

// File names and config values appear in messages, and must not be able to steer the terminal.
std::string printable(std::string_view text) {
  std::string safe(text);
  for (char& letter : safe) {
    if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t') letter = '?';
  }
  return safe;
}

void replace_live_line(const std::string& text, bool live) {
  const std::lock_guard lock(mutex);
  if (log_is_unread != nullptr && log_is_unread()) return;
  const std::string bytes = std::string(live_line_shown ? kEraseLine : "") + text;
  std::fwrite(bytes.data(), 1, bytes.size(), stderr);
  live_line_shown = live;
}

}  // namespace

void fail_assertion(const char* condition, const char* file, int line) {
  fail("internal error: {} at {}:{}", condition, file, line);
}

void log_line(std::string_view text) { replace_live_line(printable(text) + '\n', false); }

void drop_log_when(bool (*is_unread)()) {
  const std::lock_guard lock(mutex);
  log_is_unread = is_unread;
}

void show_live_line(std::string_view text) {
  // A line that wrapped could not be erased, so the terminal is told to cut it.
  replace_live_line(text.empty() ? "" : "\033[?7l" + printable(text) + "\033[?7h", !text.empty());
}

}  // namespace weft::inline base
