// Python's `%` and `str.format`.
#include "text/jinja/print.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/strings.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

constexpr int64_t kMaxPrecision = 1000;
constexpr size_t kMaxNamedFields = 1000;  // Each field searches them.

// Python's "[[fill]align][sign][#][0][width][grouping][.precision][type]". A zero stands for "not given".
struct FormatSpec {
  std::string fill = " ";
  char align = 0, sign = 0, grouping = 0, type = 0;
  bool alternate = false;
  int64_t width = 0, precision = -1;
};

// Takes the first letter of `text` if it is among `letters`. Otherwise 0.
char take_letter(std::string_view& text, std::string_view letters) {
  if (text.empty() || !contains(letters, text[0])) return 0;
  const char letter = text[0];
  text.remove_prefix(1);
  return letter;
}

std::string_view take_until(std::string_view& text, std::string_view ends) {
  const std::string_view word = text.substr(0, text.find_first_of(ends));
  text.remove_prefix(word.size());
  return word;
}

int64_t take_digits(std::string_view& text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc::result_out_of_range) refuse("a number in a format is too large");
  text.remove_prefix(end - text.begin());
  return number;
}

std::string whole_digits(int64_t number, const FormatSpec& spec) {
  const uint64_t size = number < 0 ? 0 - static_cast<uint64_t>(number) : number;
  const std::string digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", spec.type)), size);
  return pad_text(digits, spec.precision, '>', "0");
}

std::string real_digits(double size, const FormatSpec& spec) {
  if (spec.type == 0 && spec.precision < 0) return to_repr(size);
  const int64_t precision = spec.precision < 0 ? 6 : spec.precision;
  if (spec.type == '%') return fmt::format("{:.{}f}%", size * 100, precision);
  const auto print = [&](char type, int64_t digits) {
    return fmt::format(fmt::runtime(fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "", digits, type)),
                       size);
  };
  if (spec.type != 0) return print(spec.type, precision);
  // Like g, but with a digit after the point, so that the exponent comes one digit sooner.
  std::string digits = print('g', precision);
  if (digits.find_first_of(".en") != std::string::npos) return digits;
  if (std::ssize(digits) < precision) return digits + ".0";
  std::string scientific = print('e', std::max<int64_t>(precision, 1) - 1);
  const size_t exponent = scientific.find('e');
  const size_t last = scientific.find_last_not_of('0', exponent - 1);
  const size_t end = last == std::string::npos ? 1 : last + (scientific[last] == '.' ? 0 : 1);
  return scientific.erase(end, exponent - end);
}

std::string format_number(const Value& value, FormatSpec spec) {
  if (spec.precision > kMaxPrecision) refuse("a format asks for more than {} digits", kMaxPrecision);
  if (spec.type == 0 && value.is_whole()) spec.type = 'd';
  const bool whole = contains("bdoxX", spec.type);
  if (!whole && spec.type != 0 && !contains("eEfFgG%", spec.type)) refuse("a number has no such format");
  const double number = value.as_double();
  std::string digits = whole ? whole_digits(value.as_int(), spec) : real_digits(std::abs(number), spec);
  std::string front = std::signbit(number) ? "-" : contains("+ ", spec.sign) ? std::string(1, spec.sign) : "";
  const bool has_base = whole && spec.type != 'd';
  if (spec.alternate && has_base) front += {'0', spec.type};
  if (spec.grouping != 0) {
    const int64_t step = has_base ? 4 : 3;
    const size_t end =
        whole ? digits.size() : std::min(digits.find_first_not_of("0123456789"), digits.size());
    for (int64_t at = static_cast<int64_t>(end) - step; at > 0; at -= step)
      digits.insert(at, 1, spec.grouping);
  }
  if (spec.align == '=') return front + pad_text(digits, spec.width - std::ssize(front), '>', spec.fill);
  return pad_text(front + digits, spec.width, spec.align != 0 ? spec.align : '>', spec.fill);
}

std::string format_text(const std::string& text, const FormatSpec& spec) {
  const Value cut = spec.precision < 0 ? text : slice(text, nullptr, spec.precision, nullptr);
  return pad_text(cut.as_text(), spec.width, spec.align != 0 ? spec.align : '<', spec.fill);
}

std::string character_of(const Value& value) {
  if (value.text()) return *value.text();
  const int64_t code = value.as_int();
  if (code < 0 || code > 0x10ffff || (code >> 11) == 0x1b) refuse("{} is no character's number", code);
  std::string text;
  append_character(static_cast<int32_t>(code), text);
  return text;
}

// `format(value, text)`
std::string format_value(const Value& value, std::string_view text) {
  if (text.empty()) return to_text(value);
  FormatSpec spec;
  const size_t fill_bytes = first_character(text).bytes;
  const bool has_fill = fill_bytes < text.size() && contains("<>=^", text[fill_bytes]);
  if (has_fill) {
    spec.fill = text.substr(0, fill_bytes);
    text.remove_prefix(fill_bytes);
  }
  spec.align = take_letter(text, "<>=^");
  spec.sign = take_letter(text, "+- ");
  spec.alternate = take_letter(text, "#") != 0;
  if (take_letter(text, "0") != 0 && !has_fill) {
    spec.fill = "0";
    if (spec.align == 0 && value.is_number()) spec.align = '=';
  }
  spec.width = take_digits(text);
  spec.grouping = take_letter(text, ",_");
  if (take_letter(text, ".") != 0) spec.precision = take_digits(text);
  spec.type = take_letter(text, "bcdeEfFgGosxX%");
  if (!text.empty()) refuse("`{:.40}` in a format is not supported", text);
  if (spec.grouping != 0 && spec.align == '=' && spec.fill == "0")
    refuse("a format with both leading zeros and groups of digits is not supported");
  if (spec.type == 'c')
    return pad_text(character_of(value), spec.width, spec.align != 0 ? spec.align : '>', spec.fill);
  const bool as_text = spec.type == 's' || (spec.type == 0 && !value.is_number());
  return as_text ? format_text(value.as_text(), spec) : format_number(value, spec);
}

class BraceFormatter {
 public:
  BraceFormatter(const Arguments& arguments, bool escapes) : arguments_(arguments), escapes_(escapes) {}

  // A field's format may hold fields, but theirs may not.
  std::string fill_in(std::string_view pattern, bool nested) {
    std::string text;
    while (!pattern.empty()) {
      size_t end = std::min(pattern.find_first_of("{}"), pattern.size());
      if (end > 0) {
        append_text(text, pattern.substr(0, end));
      } else if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
        append_text(text, pattern.substr(0, 1));
        end = 2;
      } else {
        int open = 0;
        do {
          open += int{pattern[end] == '{'} - int{pattern[end] == '}'};
        } while (++end < pattern.size() && open > 0);
        if (open != 0) refuse("a format has a brace without its partner");
        append_text(text, field(pattern.substr(1, end - 2), nested));
      }
      pattern.remove_prefix(end);
    }
    return text;
  }

 private:
  static Value key_of(std::string_view word) {
    if (word.empty() || word.find_first_not_of("0123456789") != std::string_view::npos) return word;
    return take_digits(word);
  }

  Value argument(std::string_view name) {
    const Value key = name.empty() ? Value(next_++) : key_of(name);
    if (key.is_whole() && key.as_int() < std::ssize(arguments_.positional))
      return arguments_.positional[key.as_int()];
    for (const auto& [keyword, value] : arguments_.named) {
      if (keyword == name) return value;
    }
    refuse("`format` lacks the argument {:.40}", to_text(key));
  }

  std::string field(std::string_view text, bool nested) {
    Value value = argument(take_until(text, ".[!:"));
    while (const char mark = take_letter(text, ".[")) {
      value = mark == '.' ? attribute(value, take_until(text, ".[!:"))
                          : subscript(value, key_of(take_until(text, "]")));
      if (value.undefined()) value = {};  // Its name would outlive the pattern.
      take_letter(text, "]");
    }
    if (take_letter(text, "!") != 0) {
      const char conversion = take_letter(text, "sra");
      value = conversion == 's' ? to_text(value) : to_repr(value, conversion == 'a');
    }
    if (!text.empty() && (take_letter(text, ":") == 0 || nested))
      refuse("`{:.40}` in a format is not supported", text);
    const std::string formatted = format_value(value, fill_in(text, true));
    return escapes_ && !value.is_markup() ? escape_html(formatted).as_text() : formatted;
  }

  const Arguments& arguments_;
  bool escapes_;
  int64_t next_ = 0;
};

// Reads what stands between a % or its key and the end of the conversion.
template <class NextValue>
FormatSpec take_percent_spec(std::string_view& text, const NextValue& next_value) {
  FormatSpec spec{.align = '>'};
  bool zeros = false;
  while (const char flag = take_letter(text, "-+ #0")) {
    if (flag == '-') spec.align = '<';
    if (flag == '+' || (flag == ' ' && spec.sign == 0)) spec.sign = flag;
    spec.alternate |= flag == '#';
    zeros |= flag == '0';
  }
  const auto number = [&] {
    return take_letter(text, "*") != 0 ? std::clamp(next_value().as_int(), -2 * kMaxWeight, 2 * kMaxWeight)
                                       : take_digits(text);
  };
  spec.width = number();
  if (spec.width < 0) spec.align = '<';
  spec.width = std::abs(spec.width);
  if (take_letter(text, ".") != 0) spec.precision = std::max<int64_t>(number(), 0);
  take_letter(text, "hlL");
  spec.type = take_letter(text, "acdeEfFgGiorsuxX");
  if (spec.type == 0) refuse("`%{:.1}` in a format is not supported", text);
  if (contains("iu", spec.type)) spec.type = 'd';
  if (zeros && spec.align == '>' && !contains("acrs", spec.type)) {
    spec.align = '=';
    spec.fill = "0";
  }
  return spec;
}

}  // namespace

std::string format_percent(const Value& pattern, const Value& values) {
  const std::vector<Value> list = values.is_tuple() ? values.elements() : std::vector<Value>(1, values);
  size_t used = 0;
  const auto next_value = [&] {
    if (used == list.size()) refuse("a format has more places than values");
    return list[used++];
  };
  std::string text;
  for (std::string_view rest = pattern.as_text(); !rest.empty();) {
    append_text(text, take_until(rest, "%"));
    if (take_letter(rest, "%") == 0) break;
    if (take_letter(rest, "%") != 0) {
      text += '%';
      continue;
    }
    const Value* named = nullptr;
    if (take_letter(rest, "(") != 0) {
      const std::string_view key = take_until(rest, ")");
      named = values.is_mapping() ? values.dict()->find(key) : nullptr;
      if (named == nullptr) refuse("a format lacks a value for `{:.40}`", key);
      take_letter(rest, ")");
    }
    const FormatSpec spec = take_percent_spec(rest, next_value);
    Value value = named != nullptr ? *named : next_value();
    if (contains("acrs", spec.type)) {
      if (spec.type != 's') value = spec.type == 'c' ? character_of(value) : to_repr(value, spec.type == 'a');
      append_text(text, format_text(to_text(pattern.is_markup() ? escape_html(value) : value), spec));
    } else {
      append_text(text,
                  format_number(spec.type == 'd' && value.real() ? truncated(*value.real()) : value, spec));
    }
  }
  // Whatever has subscripts may stand for a mapping, whose values need not be used.
  if (used < list.size() && (values.is_tuple() || !(values.dict() || values.list() || values.undefined())))
    refuse("a format has fewer places than values");
  return text;
}

std::string format_braces(const Value& pattern, const Arguments& arguments) {
  if (arguments.named.size() > kMaxNamedFields) refuse("`format` is given too many arguments");
  return BraceFormatter(arguments, pattern.is_markup()).fill_in(pattern.as_text(), false);
}

}  // namespace weft::text::jinja
