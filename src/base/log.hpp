// Standard error: whole lines, above one live line that is drawn over in place.
#pragma once

#include <string>
#include <string_view>

namespace weft::inline base {

// With control characters spelled out, so that file names, settings and data cannot steer the terminal.
std::string printable(std::string_view text);

void log_line(std::string_view text);
// For terminals only. An empty text removes the live line.
void show_live_line(std::string_view text);
// From here on, nothing is written while `is_unread` says so.
void drop_log_when(bool (*is_unread)());

// Call it before any file is opened, or that file would take a closed standard stream's number and get the
// log. The log is then dropped, and writing a result to a closed standard output still fails.
void plug_closed_streams();

}  // namespace weft::inline base
