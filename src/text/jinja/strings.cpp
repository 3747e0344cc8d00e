#include "text/jinja/strings.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view front_character(std::string_view text) {
  size_t bytes = 1;
  while (bytes < text.size() && continues_character(text[bytes])) ++bytes;
  return text.substr(0, bytes);
}

std::string_view back_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  return text.substr(start);
}

bool is_capital(int32_t code) { return utf8proc_tolower(code) != code; }

void append_folded(int32_t code, Case style, std::string& text) {
  std::array<int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  // Only folding knows the letters that become several, as ß does in upper case and İ in lower.
  const bool expands =
      count > 1 && (style == Case::kLower ? code == 0x130 : utf8proc_category(code) != UTF8PROC_CATEGORY_LU);
  if (style != Case::kFold && !expands) {
    return append_character(style == Case::kLower   ? utf8proc_tolower(code)
                            : style == Case::kUpper ? utf8proc_toupper(code)
                                                    : utf8proc_totitle(code),
                            text);
  }
  for (int index = 0; index < count; ++index) {
    const bool up = style == Case::kUpper || (style == Case::kTitle && index == 0);
    append_character(up ? utf8proc_toupper(folded.at(index)) : folded.at(index), text);
  }
}

}  // namespace

bool is_python_space(int32_t code) { return is_white_space(code) || (code >= 0x1c && code <= 0x1f); }

bool is_word_character(int32_t code) {
  const char kind = utf8proc_category_string(code)[0];
  return kind == 'L' || kind == 'N' || code == '_';
}

bool is_cased(int32_t code) { return is_capital(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_LL; }

std::string_view strip_ends(std::string_view text, const Value& set, bool left, bool right) {
  if (set.weight() > 32) refuse("`strip` with so many characters is not supported");
  const auto goes = [&](std::string_view character) {
    return set.is_none() ? is_python_space(first_character(character).code)
                         : set.as_text().find(character) != kNowhere;
  };
  while (left && !text.empty() && goes(front_character(text)))
    text.remove_prefix(front_character(text).size());
  while (right && !text.empty() && goes(back_character(text)))
    text.remove_suffix(back_character(text).size());
  return text;
}

std::string change_case(std::string_view text, Case style) {
  std::string changed;
  for (bool after_letter = false; !text.empty();) {
    const auto [code, bytes] = first_character(text);
    if (bytes == 0) refuse("a string is not valid UTF-8");
    text.remove_prefix(bytes);
    Case own = style;
    if (style == Case::kSwap) own = is_capital(code) ? Case::kLower : Case::kUpper;
    if (style == Case::kTitle && after_letter) own = Case::kLower;
    if (style == Case::kCapitalize) own = changed.empty() ? Case::kTitle : Case::kLower;
    if (own == Case::kLower && code == U'Σ' && after_letter &&
        (text.empty() || !is_cased(first_character(text).code))) {
      changed += "ς";
    } else {
      append_folded(code, own, changed);
    }
    after_letter = is_cased(code);
  }
  check_weight(static_cast<int64_t>(changed.size() / kBytesPerWeight));
  return changed;
}

std::string repeat_text(std::string_view text, int64_t times) {
  if (text.empty()) return "";
  check_weight(times);
  std::string repeated;
  for (; times > 0; --times) append_text(repeated, text);
  return repeated;
}

std::vector<Value> split_lines(std::string_view text, bool keep_ends) {
  const auto ends_line = [](int32_t code) {
    return (code >= 10 && code <= 13) || (code >= 0x1c && code <= 0x1e) || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
  };
  std::vector<Value> lines;
  while (!text.empty()) {
    size_t end = 0;
    while (end < text.size() && !ends_line(first_character(text.substr(end)).code)) ++end;
    const std::string_view rest = text.substr(end);
    const size_t next = end + (rest.starts_with("\r\n") ? 2 : front_character(rest).size());
    lines.emplace_back(text.substr(0, keep_ends ? next : end));
    check_weight(std::ssize(lines));
    text.remove_prefix(next);
  }
  return lines;
}

std::string pad_text(std::string_view text, int64_t width, char align, std::string_view fill) {
  const int64_t length = count_characters(text);
  const int64_t gap = std::max(width, length) - length;
  const int64_t before = align == '<' ? 0 : align == '>' ? gap : gap / 2;
  std::string padded = repeat_text(fill, before);
  append_text(padded, text);
  append_text(padded, repeat_text(fill, gap - before));
  return padded;
}

std::vector<std::string_view> characters(std::string_view text) {
  check_weight(count_characters(text));
  std::vector<std::string_view> parts;
  for (; !text.empty(); text.remove_prefix(parts.back().size())) parts.push_back(front_character(text));
  return parts;
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_character);
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (from >= text.size()) return kNowhere;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? kNowhere : static_cast<const char*>(found) - text.data();
}

std::string_view strip_left(std::string_view text) { return strip_ends(text, nullptr, true, false); }
std::string_view strip_right(std::string_view text) { return strip_ends(text, nullptr, false, true); }

}  // namespace weft::text::jinja
