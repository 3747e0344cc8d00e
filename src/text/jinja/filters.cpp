// The filters for texts and numbers.
#include "text/jinja/filters.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <optional>
#include <utility>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

// Unlike `str`, it leaves Markup as it is.
Value soft_text(const Value& value) { return value.text() ? value : to_text(value); }

Value method_filter(const FilterCall& call) {
  const bool needs_width = call.name == "center" && call.arguments.get(0, "width").undefined() != nullptr;
  return call_string_method(soft_text(call.value), call.name == "trim" ? "strip" : call.name,
                            needs_width ? Arguments{.positional = {int64_t{80}}} : call.arguments);
}

Value string_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  if (call.name == "string") return soft_text(call.value);
  if (call.name == "safe") return Value::markup(to_text(call.value));
  return escape_html(call.name == "forceescape" ? to_text(call.value) : call.value);
}

Value replace_filter(const FilterCall& call) {
  const auto [old, with, count] = call.arguments.bind(call.name, {{"old"}, {"new"}, {"count", nullptr}});
  return call_string_method(
      to_text(call.value), "replace",
      {.positional = {to_text(old), to_text(with), count.is_none() ? int64_t{-1} : count}});
}

// Unlike the method, it starts a word only after a space, a hyphen or an opening bracket.
Value title_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  const std::string text = to_text(call.value);
  std::string title;
  bool starts_word = true;
  for (const std::string_view character : characters(text)) {
    title += change_case(character, starts_word ? Case::kUpper : Case::kLower);
    starts_word = is_python_space(first_character(character).code) || character.find_first_of("-({[<") == 0;
  }
  return title;
}

Value wordcount_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  const std::string text = to_text(call.value);
  int64_t words = 0;
  bool in_word = false;
  for (const std::string_view character : characters(text)) {
    const bool was_in_word = std::exchange(in_word, is_word_character(first_character(character).code));
    if (in_word && !was_in_word) ++words;
  }
  return words;
}

Value indent_filter(const FilterCall& call) {
  const auto [width, first, blank] =
      call.arguments.bind(call.name, {{"width", int64_t{4}}, {"first"}, {"blank"}});
  const std::string margin = width.text() ? *width.text() : repeat_text(" ", width.as_int());
  const std::vector<Value> lines = split_lines(call.value.as_text() + '\n', false);
  std::string text = first.truthy() ? margin : "";
  for (const Value& line : lines) {
    if (&line != lines.data()) append_text(text, blank.truthy() || line.truthy() ? '\n' + margin : "\n");
    append_text(text, line.as_text());
  }
  return call.value.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

Value truncate_filter(const FilterCall& call) {
  const auto [length, killwords, end, leeway] = call.arguments.bind(
      call.name, {{"length", int64_t{255}}, {"killwords"}, {"end", "..."}, {"leeway", nullptr}});
  const int64_t most = length.as_int();
  if (most < count_characters(end.as_text())) refuse("`truncate` is given a length shorter than its end");
  if (count_characters(call.value.as_text()) - most <= (leeway.is_none() ? 5 : leeway.as_int()))
    return call.value;
  Value kept = slice(call.value, nullptr, most - count_characters(end.as_text()), nullptr);
  if (!killwords.truthy())
    kept = call_string_method(kept, "rsplit", {.positional = {" ", int64_t{1}}}).list()->items[0];
  return apply_operator("+", kept, end);
}

Value format_filter(const FilterCall& call) {
  if (call.arguments.named.empty())
    return apply_operator("%", soft_text(call.value), {call.arguments.positional, ListKind::kTuple});
  if (!call.arguments.positional.empty()) refuse("`format` takes values with names or without, but not both");
  Dict values;
  for (const auto& [name, value] : call.arguments.named) values.set(name, value);
  return apply_operator("%", soft_text(call.value), std::move(values));
}

Value urlencode_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  const bool is_query = call.value.list() != nullptr || call.value.dict() != nullptr;
  std::string url;
  const auto add = [&](const Value& part) {
    for (const char byte : to_text(part)) {
      const bool stays =
          std::isalnum(static_cast<unsigned char>(byte)) != 0 || contains(is_query ? "_.-~" : "_.-~/", byte);
      append_text(url, stays                     ? std::string(1, byte)
                       : is_query && byte == ' ' ? "+"
                                                 : fmt::format("%{:02X}", static_cast<uint8_t>(byte)));
    }
  };
  if (!is_query) {
    add(call.value);
    return url;
  }
  for (const Value& pair : call.value.dict() ? call.value.dict()->items() : call.value.elements()) {
    if (!url.empty()) url += '&';
    add(subscript(pair, int64_t{0}));
    url += '=';
    add(subscript(pair, int64_t{1}));
  }
  return url;
}

// As Python's `int` and `float` take it: without the space around it, a plus sign or underscores.
std::string number_text(const std::string& text) {
  std::string digits(strip_left(strip_right(text)));
  if (digits.starts_with('+')) digits.erase(0, 1);
  if (!digits.starts_with('_') && !digits.ends_with('_')) std::erase(digits, '_');
  return digits;
}

std::optional<double> to_real(const Value& value) {
  if (value.is_number()) return value.as_double();
  return value.text() ? parse_number<double>(number_text(*value.text())) : std::nullopt;
}

Value float_filter(const FilterCall& call) {
  const auto [fallback] = call.arguments.bind(call.name, {{"default", 0.0}});
  const std::optional<double> real = to_real(call.value);
  return real ? *real : fallback;
}

Value int_filter(const FilterCall& call) {
  const auto [fallback, given_base] =
      call.arguments.bind(call.name, {{"default", int64_t{0}}, {"base", int64_t{10}}});
  if (call.value.is_whole()) return call.value.as_int();
  if (call.value.text()) {
    int64_t base = given_base.as_int();
    std::string digits = change_case(number_text(*call.value.text()), Case::kLower);
    const size_t start = digits.starts_with('-') ? 1 : 0;
    for (const auto& [prefix, own] : {std::pair{"0b", 2}, {"0o", 8}, {"0x", 16}}) {
      if ((base != 0 && base != own) || digits.compare(start, 2, prefix) != 0) continue;
      digits.erase(start, 2);
      base = own;
    }
    if (base < 2 || base > 36) base = 10;
    if (const auto whole = parse_number<int64_t>(digits, static_cast<int>(base))) return *whole;
  }
  const std::optional<double> real = to_real(call.value);
  return real && std::isfinite(*real) ? truncated(*real) : fallback;
}

Value abs_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  return apply_operator("*", int64_t{std::signbit(call.value.as_double()) ? -1 : 1}, call.value);
}

Value round_filter(const FilterCall& call) {
  const auto [precision, how] =
      call.arguments.bind(call.name, {{"precision", int64_t{0}}, {"method", "common"}});
  const int64_t digits = std::clamp<int64_t>(precision.as_int(), -300, 300);
  const std::string& method = how.as_text();
  const double number = call.value.as_double();
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (method == "ceil" || method == "floor")
    return (method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale)) / scale + 0.0;
  if (method != "common") refuse("the method of `round` must be common, ceil or floor");
  if (digits >= 0 && call.value.is_whole()) return call.value.as_int();
  // Printing rounds the exact value, half to even, as Python does.
  if (digits >= 0) return to_real(fmt::format("{:.{}f}", number, digits)).value_or(number);
  const double unit = std::pow(10.0, static_cast<double>(-digits));
  const double rounded = std::nearbyint(number / unit) * unit;
  return call.value.is_whole() ? Value(truncated(rounded)) : Value(rounded);
}

Value default_filter(const FilterCall& call) {
  const auto [fallback, boolean] = call.arguments.bind(call.name, {{"default_value", ""}, {"boolean"}});
  return call.value.undefined() || (boolean.truthy() && !call.value.truthy()) ? fallback : call.value;
}

// It finds what Python calls an attribute, and so no key of a mapping.
Value attr_filter(const FilterCall& call) {
  const auto [name] = call.arguments.bind(call.name, {{"name"}});
  return call.value.as_namespace() ? subscript(call.value, name)
                                   : find_member(call.value, name.as_text()).value_or(Value());
}

Value tojson_filter(const FilterCall& call) { return to_json(call.value, call.arguments); }

const FilterTable& all_filters() {
  static const FilterTable filters = [] {
    FilterTable table = list_filters();
    // clang-format off
    table.insert({
        {"trim", method_filter}, {"upper", method_filter}, {"lower", method_filter},
        {"capitalize", method_filter}, {"center", method_filter},
        {"string", string_filter}, {"safe", string_filter}, {"escape", string_filter}, {"e", string_filter},
        {"forceescape", string_filter}, {"replace", replace_filter}, {"title", title_filter},
        {"wordcount", wordcount_filter}, {"indent", indent_filter}, {"truncate", truncate_filter},
        {"format", format_filter}, {"urlencode", urlencode_filter}, {"tojson", tojson_filter},
        {"float", float_filter}, {"int", int_filter}, {"abs", abs_filter}, {"round", round_filter},
        {"default", default_filter}, {"d", default_filter}, {"attr", attr_filter}});
    // clang-format on
    return table;
  }();
  return filters;
}

}  // namespace

bool is_filter(std::string_view name) { return all_filters().contains(name); }

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  const auto found = all_filters().find(name);
  if (found == all_filters().end()) refuse("the filter `{:.40}` is not supported", name);
  return found->second({name, value, arguments});
}

}  // namespace weft::text::jinja
