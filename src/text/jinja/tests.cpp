// What can follow `is` in a template.
#include <optional>

#include "base/error.hpp"
#include "text/jinja/filters.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace weft::text::jinja {
namespace {

// Empty if there is no such comparison.
std::string_view comparison_symbol(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kComparisons[] = {
      {"equalto", "=="}, {"eq", "=="}, {"ne", "!="},         {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="},      {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}, {"in", "in"}};
  for (const auto& [word, symbol] : kComparisons) {
    if (name == word || name == symbol) return symbol;
  }
  return {};
}

// Python's `is`. Equal numbers and texts count as one object, as they mostly are.
bool is_same_object(const Value& a, const Value& b) {
  if (a.list() || a.dict()) return a.list() == b.list() && a.dict() == b.dict();
  return a == b && !a.undefined() && !a.flag() == !b.flag() && !a.real() == !b.real();
}

bool leaves(const Value& value, const Value& divisor, int64_t rest) {
  return apply_operator("%", value, divisor) == Value(rest);
}

// The tests that take no arguments.
std::optional<bool> apply_plain_test(std::string_view name, const Value& value) {
  if (name == "defined") return value.undefined() == nullptr;
  if (name == "undefined") return value.undefined() != nullptr;
  if (name == "none") return value.is_none();
  if (name == "string") return value.text() != nullptr;
  if (name == "mapping") return value.is_mapping();
  if (name == "iterable") return value.is_mapping() || value.text() || value.list() || value.undefined();
  if (name == "sequence")
    return value.is_mapping() || value.text() || value.is_indexed() || value.undefined();
  if (name == "true" || name == "false") return value.flag() != nullptr && *value.flag() == (name == "true");
  if (name == "boolean") return value.flag() != nullptr;
  if (name == "number") return value.is_number();
  if (name == "integer") return value.integer() != nullptr;
  if (name == "float") return value.real() != nullptr;
  if (name == "odd" || name == "even") return leaves(value, int64_t{2}, name == "odd" ? 1 : 0);
  if (name == "callable") return value.function() || value.undefined();
  if (name == "escaped") return value.is_markup();
  if (name == "lower" || name == "upper")
    return call_string_method(to_text(value), name == "lower" ? "islower" : "isupper", {}).truthy();
  if (name == "filter") return value.text() && is_filter(*value.text());
  if (name != "test") return std::nullopt;
  const std::string other = to_text(value);
  return other == "sameas" || other == "divisibleby" || !comparison_symbol(other).empty() ||
         apply_plain_test(other, int64_t{0}).has_value();
}

}  // namespace

bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (const std::optional<bool> result = apply_plain_test(name, value)) {
    arguments.allow(name);
    return *result;
  }
  const std::string_view symbol = comparison_symbol(name);
  if (symbol.empty() && name != "sameas" && name != "divisibleby")
    refuse("the test `{:.40}` is not supported", name);
  const std::string_view keyword = name == "in" ? "seq" : name == "divisibleby" ? "num" : "other";
  const auto [other] = arguments.bind(name, {{keyword}});
  if (!symbol.empty()) return apply_operator(symbol, value, other).truthy();
  return name == "sameas" ? is_same_object(value, other) : leaves(value, other, 0);
}

}  // namespace weft::text::jinja
