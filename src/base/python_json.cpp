#include "base/python_json.hpp"

#include <charconv>
#include <cstdint>

namespace weft::inline base {
namespace {

// U+FDD0, which Unicode keeps for a program's inner use. The surrogate's four digits follow it.
constexpr std::string_view kSurrogateDisguise = "\xef\xb7\x90";

// The surrogate whose four hex digits follow `prefix` at the start of `text`, or 0.
unsigned surrogate_after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix) || text.size() < prefix.size() + 4) return 0;
  unsigned unit = 0;
  std::from_chars(text.data() + prefix.size(), text.data() + prefix.size() + 4, unit, 16);
  return (unit & 0xf800) == 0xd800 ? unit : 0;
}

}  // namespace

std::string replace_non_finite(std::string_view json, std::string_view nan, std::string_view infinity) {
  std::string result;
  for (bool in_string = false; !json.empty();) {
    size_t taken = in_string && json.front() == '\\' && json.size() > 1 ? 2 : 1;
    if (!in_string && json.starts_with("NaN")) {
      result += nan;
      taken = 3;
    } else if (!in_string && json.starts_with("Infinity")) {
      result += infinity;
      taken = 8;
    } else {
      in_string = in_string != (json.front() == '"');
      result += json.substr(0, taken);
    }
    json.remove_prefix(taken);
  }
  return result;
}

std::string hide_lone_surrogates(std::string_view json) {
  constexpr unsigned kFirstLow = 0xdc00;
  std::string result;
  while (!json.empty()) {
    const unsigned unit = surrogate_after("\\u", json);
    size_t taken = json.front() == '\\' && json.size() > 1 ? 2 : 1;
    if (unit != 0 && unit < kFirstLow && surrogate_after("\\u", json.substr(6)) >= kFirstLow) {
      taken = 12;
    } else if (unit != 0) {
      result += kSurrogateDisguise;
      json.remove_prefix(2);
      taken = 4;
    }
    result += json.substr(0, taken);
    json.remove_prefix(taken);
  }
  return result;
}

void restore_lone_surrogates(std::string& text) {
  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const unsigned unit = surrogate_after(kSurrogateDisguise, rest);
    if (unit == 0) {
      result += rest.front();
    } else {
      result +=
          {'\xed', static_cast<char>(0x80 | (unit >> 6 & 0x3f)), static_cast<char>(0x80 | (unit & 0x3f))};
    }
    rest.remove_prefix(unit == 0 ? 1 : kSurrogateDisguise.size() + 4);
  }
  text = std::move(result);
}

bool has_lone_surrogate(std::string_view text) {
  for (size_t at = text.find('\xed'); at < text.size() - 1; at = text.find('\xed', at + 1)) {
    if (static_cast<uint8_t>(text[at + 1]) >= 0xa0) return true;
  }
  return false;
}

}  // namespace weft::inline base
