// The methods of Python's strings.
#include <utf8proc.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

struct StringCall {
  const Value& owner;
  const std::string& text;
  std::string_view name;
  const Arguments& arguments;

  Value only_argument() const { return arguments.bind(name, {{""}})[0]; }
  // An argument that becomes part of the result.
  std::string inserted(const Value& value) const {
    return (owner.is_markup() ? escape_html(value) : value).as_text();
  }
};

std::string backwards(std::string_view text) { return {text.rbegin(), text.rend()}; }

size_t find_last(std::string_view text, std::string_view part) {
  const size_t from_end = find_text(backwards(text), backwards(part));
  return from_end == kAbsent ? kAbsent : text.size() - from_end - part.size();
}

// A negative `cuts` sets no limit.
std::vector<Value> split_at(std::string_view text, std::string_view separator, int64_t cuts) {
  std::vector<Value> parts;
  const auto cut = [&](size_t at) {
    parts.emplace_back(text.substr(0, at));
    check_weight(std::ssize(parts));
    text.remove_prefix(at + separator.size());
    cuts -= cuts > 0;
  };
  if (separator.empty()) {  // It is found around each character.
    if (cuts != 0) cut(0);
    while (cuts != 0 && !text.empty()) cut(std::max(first_character(text).bytes, 1));
  } else {
    for (size_t at = 0; cuts != 0 && (at = find_text(text, separator)) != kAbsent;) cut(at);
  }
  parts.emplace_back(text);
  return parts;
}

std::vector<Value> split_words(std::string_view text, int64_t cuts) {
  std::vector<Value> words;
  for (text = strip_left(text); !text.empty(); cuts -= cuts > 0) {
    size_t end = cuts == 0 ? text.size() : 0;
    while (end < text.size() && !is_python_space(first_character(text.substr(end)).code)) ++end;
    words.emplace_back(text.substr(0, end));
    check_weight(std::ssize(words));
    text = strip_left(text.substr(end));
  }
  return words;
}

Value split_method(const StringCall& call) {
  const auto [separator, most] =
      call.arguments.bind(call.name, {{"sep", nullptr}, {"maxsplit", int64_t{-1}}});
  const int64_t cuts = most.as_int();
  if (separator == Value("")) refuse("`{}` is given an empty separator", call.name);
  const bool from_end = call.name == "rsplit";
  const auto turned = [&](const Value& text) {
    return from_end ? slice(text, nullptr, nullptr, int64_t{-1}) : text;
  };
  const Value text = turned(call.owner);
  std::vector<Value> parts = separator.is_none()
                                 ? split_words(text.as_text(), cuts)
                                 : split_at(text.as_text(), turned(separator).as_text(), cuts);
  for (Value& part : parts) part = turned(part);
  if (from_end) std::ranges::reverse(parts);
  return parts;
}

Value splitlines_method(const StringCall& call) {
  const auto [keep_ends] = call.arguments.bind(call.name, {{"keepends"}});
  return split_lines(call.text, keep_ends.truthy());
}

Value partition_method(const StringCall& call) {
  const std::string separator = call.arguments.bind(call.name, {{"sep"}})[0].as_text();
  const bool from_end = call.name == "rpartition";
  const size_t at = from_end ? find_last(call.text, separator) : find_text(call.text, separator);
  if (at == kAbsent) return {{from_end ? "" : call.text, "", from_end ? call.text : ""}, ListKind::kTuple};
  return {{call.text.substr(0, at), separator, call.text.substr(at + separator.size())}, ListKind::kTuple};
}

Value strip_method(const StringCall& call) {
  const auto [set] = call.arguments.bind(call.name, {{"chars", nullptr}});
  return strip_ends(call.text, set, call.name != "rstrip", call.name != "lstrip");
}

Value remove_method(const StringCall& call) {
  const std::string end = call.only_argument().as_text();
  if (call.name == "removeprefix") return call.text.substr(call.text.starts_with(end) ? end.size() : 0);
  return call.text.substr(0, call.text.size() - (call.text.ends_with(end) ? end.size() : 0));
}

Value join_method(const StringCall& call) {
  const std::vector<Value> parts = call.only_argument().elements();
  std::string joined;
  for (const Value& part : parts) {
    if (&part != parts.data()) append_text(joined, call.text);
    append_text(joined, call.inserted(part));
  }
  return joined;
}

Value replace_method(const StringCall& call) {
  const auto [old, with, count] = call.arguments.bind(call.name, {{"old"}, {"new"}, {"count", int64_t{-1}}});
  const int64_t cuts = count.as_int();
  const Value parts = split_at(call.text, old.as_text(), cuts);
  return call_string_method(call.inserted(with), "join", {.positional = {parts}});
}

// The methods that look for a text between `start` and `end`.
Value search_method(const StringCall& call) {
  const auto [wanted, start, end] =
      call.arguments.bind(call.name, {{"sub"}, {"start", nullptr}, {"end", nullptr}});
  const Value searched =
      start.is_none() && end.is_none() ? call.owner : slice(call.owner, start, end, nullptr);
  const std::string_view text = searched.as_text();
  if (call.name.ends_with("with")) {
    return std::ranges::any_of(
        wanted.list() ? wanted.elements() : std::vector<Value>(1, wanted), [&](const Value& one) {
          return call.name == "startswith" ? text.starts_with(one.as_text()) : text.ends_with(one.as_text());
        });
  }
  if (call.name == "count") return int64_t{std::ssize(split_at(text, wanted.as_text(), -1)) - 1};
  const size_t at =
      call.name[0] == 'r' ? find_last(text, wanted.as_text()) : find_text(text, wanted.as_text());
  if (at == kAbsent && call.name.ends_with("index")) refuse("`{}` does not find its text", call.name);
  if (at == kAbsent) return int64_t{-1};
  const int64_t before =
      start.is_none() ? 0 : count_characters(slice(call.owner, nullptr, start, nullptr).as_text());
  return before + count_characters(text.substr(0, at));
}

Value pad_method(const StringCall& call) {
  const auto [given_width, given_fill] = call.arguments.bind(call.name, {{"width"}, {"fillchar", " "}});
  const int64_t width = std::max<int64_t>(given_width.as_int(), 0);
  const std::string fill = call.inserted(given_fill);
  if (call.name == "zfill") {
    const int signs = call.text.starts_with('-') || call.text.starts_with('+') ? 1 : 0;
    return call.text.substr(0, signs) + pad_text(call.text.substr(signs), width - signs, '>', "0");
  }
  if (call.name != "center") return pad_text(call.text, width, call.name == "ljust" ? '<' : '>', fill);
  // An odd gap's larger half goes to the left if the width is odd too.
  const int64_t length = count_characters(call.text);
  const int64_t gap = std::max<int64_t>(width - length, 0);
  return pad_text(pad_text(call.text, length + gap / 2 + (gap & width & 1), '>', fill), width, '<', fill);
}

template <Case style>
Value case_method(const StringCall& call) {
  call.arguments.allow(call.name);
  return change_case(call.text, style);
}

Value is_method(const StringCall& call) {
  call.arguments.allow(call.name);
  const std::vector<std::string_view> all = characters(call.text);
  const auto count = [&](const auto& passes) {
    return std::ranges::count_if(all,
                                 [&](std::string_view one) { return passes(first_character(one).code); });
  };
  if (call.name == "islower" || call.name == "isupper" || call.name == "istitle") {
    const Case style = call.name == "islower"   ? Case::kLower
                       : call.name == "isupper" ? Case::kUpper
                                                : Case::kTitle;
    return count(is_cased) > 0 && change_case(call.text, style) == call.text;
  }
  const auto passes = [&](int32_t code) {
    const std::string_view category = utf8proc_category_string(code);
    if (call.name == "isascii") return code < 0x80;
    if (call.name == "isspace") return is_python_space(code);
    if (call.name == "isalnum") return is_word_character(code) && code != '_';
    return category.starts_with(call.name == "isalpha" ? "L" : call.name == "isnumeric" ? "N" : "Nd");
  };
  return count(passes) == std::ssize(all) && (!all.empty() || call.name == "isascii");
}

Value format_method(const StringCall& call) {
  if (call.name == "format") return format_braces(call.owner, call.arguments);
  const Value mapping = call.only_argument();
  if (!mapping.is_mapping()) mapping.refuse_as("a mapping");
  return format_braces(call.owner, {.named = {mapping.dict()->values.begin(), mapping.dict()->values.end()}});
}

const std::map<std::string_view, Value (*)(const StringCall&)>& string_methods() {
  // clang-format off
  static const std::map<std::string_view, Value (*)(const StringCall&)> methods{
      {"split", split_method}, {"rsplit", split_method}, {"splitlines", splitlines_method},
      {"partition", partition_method}, {"rpartition", partition_method},
      {"strip", strip_method}, {"lstrip", strip_method}, {"rstrip", strip_method},
      {"removeprefix", remove_method}, {"removesuffix", remove_method},
      {"join", join_method}, {"replace", replace_method},
      {"startswith", search_method}, {"endswith", search_method}, {"count", search_method},
      {"find", search_method}, {"rfind", search_method}, {"index", search_method}, {"rindex", search_method},
      {"center", pad_method}, {"ljust", pad_method}, {"rjust", pad_method}, {"zfill", pad_method},
      {"upper", case_method<Case::kUpper>}, {"lower", case_method<Case::kLower>},
      {"casefold", case_method<Case::kFold>}, {"swapcase", case_method<Case::kSwap>},
      {"title", case_method<Case::kTitle>}, {"capitalize", case_method<Case::kCapitalize>},
      {"isalnum", is_method}, {"isalpha", is_method}, {"isascii", is_method}, {"isdecimal", is_method},
      {"isdigit", is_method}, {"islower", is_method}, {"isnumeric", is_method}, {"isspace", is_method},
      {"istitle", is_method}, {"isupper", is_method},
      {"format", format_method}, {"format_map", format_method}};
  // clang-format on
  return methods;
}

}  // namespace

std::string_view find_string_method(std::string_view name) {
  const auto found = string_methods().find(name);
  return found == string_methods().end() ? "" : found->first;
}

Value call_string_method(const Value& text, std::string_view name, const Arguments& arguments) {
  Value result = string_methods().at(name)({text, text.as_text(), name, arguments});
  if (!text.is_markup()) return result;
  if (!result.list()) return result.text() ? Value::markup(*result.text()) : result;
  std::vector<Value> parts = result.elements();
  for (Value& part : parts) part = Value::markup(part.as_text());
  return {std::move(parts), result.list()->kind};
}

}  // namespace weft::text::jinja
