// Python's string operations, on UTF-8.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

std::vector<std::string_view> characters(std::string_view text);
int64_t count_characters(std::string_view text);
// Like `find`, in linear time whatever the texts.
size_t find_text(std::string_view text, std::string_view part, size_t from = 0);

bool is_python_space(int32_t code);
// What \w matches.
bool is_word_character(int32_t code);

// Without Python's white space at that end.
std::string_view strip_left(std::string_view text);
std::string_view strip_right(std::string_view text);
// Without the characters of `set`, or white space if that is none.
std::string_view strip_ends(std::string_view text, const Value& set, bool left, bool right);

enum class Case { kUpper, kLower, kFold, kSwap, kTitle, kCapitalize };
std::string change_case(std::string_view text, Case style);
// Whether a character has an upper and a lower case.
bool is_cased(int32_t code);

std::string repeat_text(std::string_view text, int64_t times);
std::vector<Value> split_lines(std::string_view text, bool keep_ends);
// Filled up to `width` characters. `align` is <, > or ^.
std::string pad_text(std::string_view text, int64_t width, char align, std::string_view fill);

}  // namespace weft::text::jinja
