#include "text/jinja/operators.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text::jinja {
namespace {

bool holds_item(const Value& container, const Value& item) {
  if (container.text()) return find_text(*container.text(), item.as_text()) != std::string_view::npos;
  if (container.dict()) return container.dict()->find_item(item) != nullptr;
  if (container.undefined()) return false;
  if (!container.list()) container.refuse_as("a list");
  const List& list = *container.list();
  const auto found = std::find(list.items.begin() + static_cast<int64_t>(list.taken), list.items.end(), item);
  if (list.kind == ListKind::kGenerator)
    list.taken = std::min<size_t>(found - list.items.begin() + 1, list.items.size());
  return found != list.items.end();
}

int64_t whole_arithmetic(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  const bool overflows = symbol == "+"   ? __builtin_add_overflow(left, right, &result)
                         : symbol == "-" ? __builtin_sub_overflow(left, right, &result)
                         : symbol == "*" ? __builtin_mul_overflow(left, right, &result)
                                         : left == INT64_MIN;
  if (overflows) refuse("a number beyond 64 bits is not supported");
  if (symbol != "//" && symbol != "%") return result;
  // Python rounds down, and C++ towards zero.
  const bool adjust = left % right != 0 && (left < 0) != (right < 0);
  return symbol == "//" ? left / right - int64_t{adjust} : left % right + (adjust ? right : 0);
}

Value power(const Value& base, const Value& exponent) {
  if (base.is_whole() && exponent.is_whole() && exponent.as_int() >= 0) {
    int64_t result = 1;
    int64_t square = base.as_int();
    for (int64_t bits = exponent.as_int(); bits > 0; bits /= 2) {
      if (bits % 2 == 1) result = whole_arithmetic("*", result, square);
      if (bits > 1) square = whole_arithmetic("*", square, square);
    }
    return result;
  }
  const double result = std::pow(base.as_double(), exponent.as_double());
  if (!std::isfinite(result)) refuse("`**` gives no finite, real number");
  return result;
}

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "**") return power(left, right);
  const double a = left.as_double();
  const double b = right.as_double();
  if (b == 0 && (symbol[0] == '/' || symbol == "%")) refuse("division by zero");
  if (symbol == "/") return a / b;
  if (left.is_whole() && right.is_whole()) return whole_arithmetic(symbol, left.as_int(), right.as_int());
  if (symbol != "//" && symbol != "%") return symbol == "+" ? a + b : symbol == "-" ? a - b : a * b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return symbol == "%" ? std::copysign(rest, b) : std::round((a - rest) / b);
}

Value text_like(const Value& model, std::string text) {
  return model.is_markup() ? Value::markup(std::move(text)) : Value(std::move(text));
}

Value add_texts(const Value& left, const Value& right) {
  if (!right.text()) right.refuse_as("a string");
  const bool escapes = left.is_markup() || right.is_markup();
  std::string joined = (escapes ? escape_html(left) : left).as_text();
  append_text(joined, (escapes ? escape_html(right) : right).as_text());
  return escapes ? Value::markup(std::move(joined)) : Value(std::move(joined));
}

Value repeat(const Value& value, int64_t times) {
  if (value.text()) return text_like(value, repeat_text(*value.text(), times));
  const List& list = *value.list();
  if (list.items.empty()) return value;
  check_weight(times);
  check_weight(std::max<int64_t>(times, 0) * std::ssize(list.items));
  std::vector<Value> items;
  for (; times > 0; --times) items.insert(items.end(), list.items.begin(), list.items.end());
  return {std::move(items), list.kind};
}

}  // namespace

int64_t truncated(double real) {
  if (!(std::abs(real) < 0x1p63)) refuse("a number beyond 64 bits is not supported");
  return static_cast<int64_t>(real);
}

bool comes_before(const Value& left, const Value& right) {
  if (left.text()) return *left.text() < right.as_text();
  if (left.is_whole() && right.is_whole()) return left.as_int() < right.as_int();
  if (!left.list() || !right.list()) return left.as_double() < right.as_double();
  const auto [ours, theirs] = std::ranges::mismatch(left.list()->items, right.list()->items);
  if (theirs == right.list()->items.end()) return false;
  return ours == left.list()->items.end() || comes_before(*ours, *theirs);
}

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "<") return comes_before(left, right);
  if (symbol == ">") return comes_before(right, left);
  if (symbol == "<=") return comes_before(left, right) || left == right;
  if (symbol == ">=") return comes_before(right, left) || left == right;
  if (symbol == "in") return holds_item(right, left);
  if (symbol == "not in") return !holds_item(right, left);
  if (symbol == "~") {
    std::string joined = to_text(left);
    append_text(joined, to_text(right));
    return joined;
  }
  if (symbol == "+" && left.text()) return add_texts(left, right);
  if (symbol == "+" && left.list()) {
    if (!right.list()) right.refuse_as("a list");
    std::vector<Value> items = left.elements();
    items.insert(items.end(), right.list()->items.begin(), right.list()->items.end());
    return {std::move(items), left.is_tuple() ? ListKind::kTuple : ListKind::kList};
  }
  if (symbol == "*" && (left.text() || left.is_indexed())) return repeat(left, right.as_int());
  if (symbol == "*" && (right.text() || right.is_indexed())) return repeat(right, left.as_int());
  if (symbol == "%" && left.text()) return text_like(left, format_percent(left, right));
  return arithmetic(symbol, left, right);
}

Value subscript(const Value& value, const Value& key) {
  if (value.undefined()) value.refuse_as("");
  if (value.dict() && (key.is_tuple() || !(key.list() || key.dict() || key.function()))) {
    if (const Value* found = value.dict()->find_item(key)) return *found;
  }
  if (key.text()) return find_member(value, *key.text()).value_or(Value());
  if (!key.is_whole()) return {};
  const auto position = [&](int64_t size) {
    const int64_t index = key.as_int() + (key.as_int() < 0 ? size : 0);
    return index < size ? index : -1;
  };
  if (value.is_indexed()) {
    const int64_t index = position(std::ssize(value.list()->items));
    return index >= 0 ? value.list()->items[index] : Value();
  }
  if (!value.text()) return {};
  const std::vector<std::string_view> parts = characters(*value.text());
  const int64_t index = position(std::ssize(parts));
  return index >= 0 ? text_like(value, std::string(parts[index])) : Value();
}

Value attribute(const Value& value, std::string_view name) {
  if (value.undefined()) value.refuse_as("");
  if (std::optional<Value> member = find_member(value, name))
    return member->undefined() ? Undefined{name} : *std::move(member);
  const Value* found = value.dict() ? value.dict()->find(name) : nullptr;
  return found != nullptr ? *found : Undefined{name};
}

Value slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is_none() ? 1 : std::clamp(step.as_int(), -kMaxWeight, kMaxWeight);
  if (stride == 0) refuse("a slice has a step of zero");
  const auto visit = [&](const auto& items, const auto& take) {
    const int64_t size = std::ssize(items);
    const int64_t low = stride > 0 ? 0 : -1;
    const int64_t high = size + low;
    const auto bound = [&](const Value& given, int64_t fallback) {
      if (given.is_none()) return fallback;
      return std::clamp(given.as_int() + (given.as_int() < 0 ? size : 0), low, high);
    };
    const int64_t end = bound(stop, stride > 0 ? high : low);
    for (int64_t at = bound(start, stride > 0 ? low : high); stride > 0 ? at < end : at > end; at += stride) {
      take(items[at]);
    }
  };
  if (value.list()) {
    std::vector<Value> items;
    visit(value.list()->items, [&](const Value& item) { items.push_back(item); });
    return {std::move(items), value.list()->kind};
  }
  std::string text;
  visit(characters(value.as_text()), [&](std::string_view character) { text += character; });
  return text_like(value, std::move(text));
}

}  // namespace weft::text::jinja
