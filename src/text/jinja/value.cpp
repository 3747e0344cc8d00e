#include "text/jinja/value.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text::jinja {

void append_text(std::string& text, std::string_view more) {
  if (text.size() + more.size() > kMaxTextBytes) refuse("a text grows beyond {} MiB", kMaxTextBytes >> 20);
  text += more;
}

void check_weight(int64_t weight) {
  if (weight > kMaxWeight) refuse("a value grows beyond {} MiB", kMaxTextBytes >> 20);
}

void Extent::include(const Value& part) {
  constexpr int kMaxDepth = Json::kMaxDepth + 16;
  if (part.function()) return include(part.function()->owner);
  // It could come to hold itself.
  if (part.as_namespace() != nullptr) refuse("a namespace inside another value is not supported");
  if (part.list()) depth = std::max(depth, part.list()->extent.depth + 1);
  if (part.dict()) depth = std::max(depth, part.dict()->extent.depth + 1);
  if (depth > kMaxDepth) refuse("a value nests deeper than {} levels", kMaxDepth);
  weight += part.weight();
  check_weight(weight);
}

void Dict::set(std::string_view key, Value value) {
  if (const Value* old = find(key)) {
    extent.weight -= old->weight();
  } else {
    order.emplace_back(key);
    extent.weight += static_cast<int64_t>(key.size() / kBytesPerWeight);
  }
  extent.include(value);
  values.insert_or_assign(std::string(key), std::move(value));
}

const Value* Dict::find(std::string_view key) const {
  const auto found = values.find(key);
  return found == values.end() ? nullptr : &found->second;
}

std::string hash_key(const Value& key) {
  if (key.text()) return *key.text();
  std::string text = "\xff";  // No UTF-8 starts so.
  if (key.is_none()) return text + "none";
  if (key.undefined()) return text + "undefined";
  if (key.is_whole()) return text + std::to_string(key.as_int());
  if (const double* real = key.real()) {
    const bool is_whole = std::abs(*real) < 0x1p63 && *real == std::floor(*real);
    return text + (is_whole ? std::to_string(static_cast<int64_t>(*real)) : fmt::format("{}", *real));
  }
  if (!key.is_tuple()) key.refuse_as("a key");
  for (const Value& item : key.list()->items) {
    const std::string part = hash_key(item);
    append_text(text, fmt::format("({}:{}", part.size(), part));
  }
  return text;
}

void Dict::set_item(const Value& key, Value value) {
  const std::string filed = hash_key(key);
  if (!key.text() && other_keys.emplace(filed, key).second) extent.include(key);
  set(filed, std::move(value));
}

const Value* Dict::find_item(const Value& key) const {
  return key.text() ? find(*key.text()) : find(hash_key(key));
}

std::vector<Value> Dict::keys() const {
  std::vector<Value> all;
  all.reserve(order.size());
  for (const std::string& key : order) {
    const auto other = other_keys.find(key);
    all.push_back(other == other_keys.end() ? Value(key) : other->second);
  }
  return all;
}

std::vector<Value> Dict::items() const {
  std::vector<Value> pairs = keys();
  for (Value& key : pairs) key = Value({key, *find_item(key)}, ListKind::kTuple);
  return pairs;
}

Value Value::markup(std::string text) {
  Value value;
  value.content_ = std::make_shared<const Markup>(Markup{std::move(text)});
  return value;
}

Value::Value(Function function) : content_(std::make_shared<const Function>(std::move(function))) {}
Value::Value(std::string text) : content_(std::make_shared<const std::string>(std::move(text))) {}
Value::Value(Dict dict) : content_(std::make_shared<Dict>(std::move(dict))) {}

Value::Value(std::vector<Value> items, ListKind kind) {
  Extent extent;
  for (const Value& item : items) extent.include(item);
  content_ = std::make_shared<const List>(List{std::move(items), kind, extent});
}

Value Value::from_json(const Json& json) {
  if (json.is_bool()) return json.as_bool();
  if (json.is_int()) return json.as_int();
  if (json.is_number()) return json.as_double();
  if (json.is_string()) return json.as_string();
  if (json.is_array()) {
    std::vector<Value> items;
    for (const Json& item : json.items()) items.push_back(from_json(item));
    return items;
  }
  if (json.is_null()) return nullptr;
  Dict dict;
  for (const std::string& key : json.keys()) dict.set(key, from_json(json[key]));
  return dict;
}

Dict* Value::as_namespace() const {
  Dict* members = shared<Dict>();
  return members != nullptr && members->is_namespace ? members : nullptr;
}

bool Value::is_tuple() const {
  return list() != nullptr && (list()->kind == ListKind::kTuple || list()->kind == ListKind::kGroup);
}

bool Value::is_indexed() const {
  return is_tuple() ||
         (list() != nullptr && (list()->kind == ListKind::kList || list()->kind == ListKind::kRange));
}

void Value::refuse_as(std::string_view wanted) const {
  if (undefined()) refuse("`{}` is undefined", undefined()->name.empty() ? "an item" : undefined()->name);
  const char* found = is_none()     ? "none"
                      : is_number() ? "a number"
                      : text()      ? "a string"
                      : list()      ? "a list"
                      : dict()      ? "a mapping"
                                    : "a function";
  refuse("found {} where {} is needed", found, wanted);
}

int64_t Value::as_int() const {
  if (!is_whole()) refuse_as("a whole number");
  return flag() ? int64_t{*flag()} : *integer();
}

double Value::as_double() const {
  if (!is_number()) refuse_as("a number");
  return real() ? *real() : static_cast<double>(as_int());
}

const std::string& Value::as_text() const {
  if (!text()) refuse_as("a string");
  return *text();
}

bool Value::truthy() const {
  if (is_number()) return as_double() != 0;
  if (text()) return !text()->empty();
  if (list()) return !list()->items.empty() || list()->kind == ListKind::kGenerator;
  if (dict()) return !dict()->order.empty() || dict()->is_namespace;
  return function() != nullptr;
}

int64_t Value::weight() const {
  if (text()) return 1 + static_cast<int64_t>(text()->size() / kBytesPerWeight);
  if (list()) return list()->extent.weight;
  if (function()) return function()->owner.weight();
  return dict() ? dict()->extent.weight : 1;
}

std::vector<Value> Value::elements() const {
  if (list() && list()->kind == ListKind::kGenerator) {
    const std::vector<Value>& items = list()->items;
    return {items.begin() + static_cast<int64_t>(std::exchange(list()->taken, items.size())), items.end()};
  }
  if (list()) return list()->items;
  if (dict()) return dict()->keys();
  if (undefined()) return {};
  if (!text()) refuse_as("a list");
  const std::vector<std::string_view> parts = characters(*text());
  return {parts.begin(), parts.end()};
}

bool Value::operator==(const Value& other) const {
  if (is_whole() && other.is_whole()) return as_int() == other.as_int();
  if (is_number() && other.is_number()) return as_double() == other.as_double();
  if (text() && other.text()) return *text() == *other.text();
  if (content_.index() != other.content_.index()) return false;
  if (list()) {
    return (list()->kind == other.list()->kind || (is_tuple() && other.is_tuple())) &&
           list()->items == other.list()->items;
  }
  if (dict()) return dict()->values == other.dict()->values;
  return !function() || function()->name == other.function()->name;
}

Value Arguments::get(size_t position, std::string_view name, Value fallback) const {
  if (position < positional.size()) return positional[position];
  for (const auto& [key, value] : named) {
    if (key == name) return value;
  }
  return fallback;
}

void Arguments::allow(std::string_view callee, std::span<const Parameter> parameters) const {
  if (positional.size() > parameters.size()) refuse("`{}` is given too many arguments", callee);
  for (const auto& [key, value] : named) {
    const auto name = std::ranges::find(parameters, key, &Parameter::name);
    if (name == parameters.end()) refuse("`{}` has no argument `{:.40}`", callee, key);
    if (name - parameters.begin() < std::ssize(positional)) refuse("`{}` is given `{}` twice", callee, key);
  }
}

}  // namespace weft::text::jinja
