// Standard error: whole lines, above one live line that is drawn over in place.
#pragma once

#include <string_view>

namespace weft::inline base {

void log_line(std::string_view text);
// For terminals only. An empty text removes the live line.
void show_live_line(std::string_view text);
// From here on, nothing is written while `is_unread` says so.
void drop_log_when(bool (*is_unread)());

}  // namespace weft::inline base
