#include "base/log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "base/error.hpp"

namespace weft::inline base {
namespace {

constexpr std::string_view kEraseLine = "\r\033[K";
std::mutex mutex;
bool live_line_shown = false;
bool (*log_is_unread)() = nullptr;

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

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    const bool is_c1 =
        byte == 0xc2 && at + 1 < text.size() && (static_cast<unsigned char>(text[at + 1]) & 0xe0) == 0x80;
    if (is_c1) {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++at]));
    } else if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[at];
    }
  }
  return shown;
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

void plug_closed_streams() {
  // A new descriptor takes the lowest free number.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace weft::inline base
