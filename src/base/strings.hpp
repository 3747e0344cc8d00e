// Plain operations on strings, and wording shared by messages.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline base {

bool contains(std::string_view text, const auto& part) { return text.find(part) != std::string_view::npos; }

template <class Words = std::initializer_list<std::string_view>>
bool is_among(std::string_view word, const Words& words) {
  return std::ranges::find(words, word) != std::ranges::end(words);
}

// Nothing unless all of the text is a number that fits. An integer's base may follow.
template <class Number>
std::optional<Number> parse_number(std::string_view text, auto... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::string_view trimmed(std::string_view text, std::string_view blanks = " \t\r");
// Removes the first line from `rest`, and returns it trimmed.
std::string_view take_line(std::string_view& rest);
std::string replace_all(std::string_view text, std::string_view part, std::string_view with);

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
// Columns that line up: to the right, or as a Markdown table. The first row holds the headings.
std::string format_columns(std::vector<std::vector<std::string>> rows, bool markdown = false);

// All of the name. `*` is any text, `?` one character, and `[23]` one of those.
bool matches_glob(const std::string& name, const std::string& glob);

}  // namespace weft::inline base
