// Wording shared by messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline base {

// "1.5 GiB"
std::string format_bytes(int64_t bytes);
// "1,234,567"
std::string format_count(int64_t count);
// "1 step", "1,200 steps". The plural adds an s unless it is given.
std::string count_of(int64_t count, std::string_view singular, std::string_view plural = {});
// "45s", "12m03s", "2h05m", "3d04h"
std::string format_duration(double seconds);
// "a, b or c"
std::string list_choices(const std::vector<std::string>& choices);
// "1, 2, 4 or 8"
std::string list_divisors(int64_t number);
// In lower case and without the spaces around it, as names are compared.
std::string folded(std::string_view name);
// The candidate that `word` is a slip of the fingers for. Empty if none is that close.
std::string nearest(std::string_view word, const std::vector<std::string>& candidates);
// "; did you mean X?" with the nearest candidate, or else `otherwise`.
std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates,
                         std::string_view otherwise = {});
// Lines of at most 100 columns: `head`, then from column `indent` on the words of `text`, without backticks.
std::string help_lines(std::string_view head, size_t indent, std::string_view text);

}  // namespace weft::inline base
