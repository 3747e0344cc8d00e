// Wording shared by messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// "1.5 GiB"
std::string format_bytes(int64_t bytes);
// "1,234,567"
std::string format_count(int64_t count);
// "45s", "12m03s", "2h05m", "3d04h"
std::string format_duration(double seconds);
// "a, b or c"
std::string list_choices(const std::vector<std::string>& choices);
// "1, 2, 4 or 8"
std::string list_divisors(int64_t number);
// The candidate that the fewest edits turn `word` into.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace weft
