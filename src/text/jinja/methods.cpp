#include "text/jinja/methods.hpp"

#include <algorithm>
#include <ctime>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/jinja.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"

namespace weft::text::jinja {
namespace {

// A cycler and a joiner are namespaces with these keys, which no template can spell.
constexpr std::string_view kCycled = "\xff cycled";
constexpr std::string_view kSeparator = "\xff separator";

std::optional<Value> method_among(const Value& owner, std::string_view name,
                                  std::initializer_list<std::string_view> methods) {
  const auto* const found = std::ranges::find(methods, name);
  if (found == methods.end()) return std::nullopt;
  return Function{.name = *found, .owner = owner};
}

Value call_mapping_method(const Value& owner, std::string_view name, const Arguments& arguments) {
  const Dict& dict = *owner.dict();
  if (name == "get") {
    const auto [key, fallback] = arguments.bind(name, {{"key"}, {"default", nullptr}});
    const Value* found = dict.find_item(key);
    return found != nullptr ? *found : fallback;
  }
  arguments.allow(name);
  if (name == "copy") return owner;
  if (name == "items") return {dict.items(), ListKind::kItems};
  if (name == "keys") return {dict.keys(), ListKind::kKeys};
  std::vector<Value> values;
  values.reserve(dict.order.size());
  for (const std::string& key : dict.order) values.push_back(*dict.find(key));
  return {std::move(values), ListKind::kValues};
}

Value call_list_method(const Value& owner, std::string_view name, const Arguments& arguments) {
  const std::vector<Value>& items = owner.list()->items;
  if (name == "copy") return owner;
  if (name == "count") return int64_t{std::ranges::count(items, arguments.bind(name, {{"value"}})[0])};
  const auto [value, start, end] =
      arguments.bind(name, {{"value"}, {"start", int64_t{0}}, {"stop", int64_t{INT64_MAX}}});
  const auto bound = [&](const Value& given) {
    return items.begin() + std::clamp<int64_t>(given.as_int() + (given.as_int() < 0 ? std::ssize(items) : 0),
                                               0, std::ssize(items));
  };
  const auto stop = bound(end);
  const auto found = std::find(std::min(bound(start), stop), stop, value);
  if (found == stop) refuse("`index` does not find its item");
  return int64_t{found - items.begin()};
}

void turn_cycler(Dict& cycler, int64_t position) {
  const Value items = *cycler.find(kCycled);
  position = static_cast<int64_t>(static_cast<uint64_t>(position) % items.list()->items.size());
  cycler.set("pos", position);
  cycler.set("current", items.list()->items[position]);
}

Value call_cycler_method(Dict& cycler, std::string_view name) {
  const Value current = *cycler.find("current");
  turn_cycler(cycler, name == "next" ? std::min(cycler.find("pos")->as_int(), kMaxWeight) + 1 : 0);
  return name == "next" ? current : nullptr;
}

// `dict` and `namespace` take a mapping or pairs, and then names.
Dict collect_members(std::string_view name, const Arguments& arguments) {
  if (arguments.positional.size() > 1) refuse("`{}` is given too many arguments", name);
  Dict dict;
  for (const Value& first : arguments.positional) {
    for (const Value& item : first.is_mapping() ? first.dict()->items() : first.elements()) {
      const std::vector<Value> pair = item.elements();
      if (pair.size() != 2) refuse("`{}` needs pairs of a key and its value", name);
      dict.set_item(pair[0], pair[1]);
    }
  }
  for (const auto& [key, value] : arguments.named) dict.set(key, value);
  return dict;
}

std::vector<Value> count_range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("range", {{""}, {""}, {"", int64_t{1}}});
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t stop = (from_zero ? first : second).as_int();
  const int64_t step = third.as_int();
  if (step == 0) refuse("a range has a step of zero");
  constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.
  std::vector<Value> numbers;
  for (int64_t at = from_zero ? 0 : first.as_int(); step > 0 ? at < stop : at > stop;) {
    if (numbers.size() == kMaxRange) refuse("a range is longer than {}", kMaxRange);
    numbers.emplace_back(at);
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return numbers;
}

// The day is fixed so that the same data always give the same ids. It is the one in Llama 3.1's template.
std::string format_fixed_day(const std::string& format) {
  constexpr std::time_t kJuly26Of2024 = 1'721'952'000;
  std::tm day{};
  gmtime_r(&kJuly26Of2024, &day);
  std::string text(1024, '\0');
  text.resize(std::strftime(text.data(), text.size(), format.c_str(), &day));
  return text;
}

Value call_global_function(std::string_view name, const Arguments& arguments) {
  if (name == "range") return {count_range(arguments), ListKind::kRange};
  if (name == "raise_exception")
    throw Rejection(fmt::format("{:.400}", to_text(arguments.get(0, "message"))));
  if (name == "strftime_now") return format_fixed_day(arguments.get(0, "format").as_text());
  Dict dict;
  if (name == "joiner") {
    dict.set(kSeparator, arguments.bind(name, {{"sep", ", "}})[0]);
  } else if (name == "cycler") {
    if (arguments.positional.empty()) refuse("`cycler` needs at least one item");
    dict.set(kCycled, arguments.positional);
    turn_cycler(dict, 0);
  } else {
    dict = collect_members(name, arguments);
  }
  dict.is_namespace = name != "dict";
  return dict;
}

}  // namespace

bool changes_its_owner(std::string_view method) {
  return is_among(method, {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse",
                           "setdefault", "sort", "update"});
}

std::optional<Value> find_member(const Value& value, std::string_view name) {
  if (value.text()) {
    const std::string_view method = find_string_method(name);
    return method.empty() ? std::nullopt : method_among(value, name, {method});
  }
  if (value.is_mapping()) {
    if (is_among(name, {"clear", "pop", "popitem", "setdefault", "update"})) return Value();
    return method_among(value, name, {"items", "keys", "values", "get", "copy"});
  }
  if (value.dict() && value.dict()->has(kCycled)) return method_among(value, name, {"next", "reset"});
  if (!value.is_indexed()) return std::nullopt;
  if (value.list()->kind == ListKind::kGroup && (name == "grouper" || name == "list"))
    return subscript(value, int64_t{name == "list"});
  return method_among(value, name, {"count", "index", "copy"});
}

std::optional<Value> find_global_function(std::string_view name) {
  return method_among({}, name,
                      {"range", "namespace", "dict", "cycler", "joiner", "raise_exception", "strftime_now"});
}

Value call_builtin(const Value& callee, const Arguments& arguments) {
  if (Dict* joiner = callee.as_namespace(); joiner != nullptr && joiner->has(kSeparator)) {
    const bool used = joiner->has("used");
    joiner->set("used", true);
    return used ? *joiner->find(kSeparator) : "";
  }
  if (!callee.function()) callee.refuse_as("a function");
  const Value& owner = callee.function()->owner;
  const std::string_view name = callee.function()->name;
  if (owner.text()) return call_string_method(owner, name, arguments);
  if (owner.list()) return call_list_method(owner, name, arguments);
  if (owner.is_mapping()) return call_mapping_method(owner, name, arguments);
  return owner.dict() ? call_cycler_method(*owner.as_namespace(), name)
                      : call_global_function(name, arguments);
}

}  // namespace weft::text::jinja
