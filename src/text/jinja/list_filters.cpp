// The filters for lists and mappings.
#include <algorithm>
#include <list>
#include <set>

#include "base/error.hpp"
#include "text/jinja/filters.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text::jinja {
namespace {

Arguments arguments_after(Arguments arguments, int64_t skipped) {
  std::vector<Value>& values = arguments.positional;
  values.erase(values.begin(), values.begin() + std::min(skipped, std::ssize(values)));
  return arguments;
}

// Takes the part of an item that a filter's `attribute` names, as in "function.name" or "content.0".
class Getter {
 public:
  explicit Getter(const Value& path, bool folds_case = false, Value fallback = nullptr)
      : folds_case_(folds_case), fallback_(std::move(fallback)) {
    if (!path.text()) {
      if (!path.is_none()) keys_.push_back(path);
      return;
    }
    keys_ = call_string_method(path, "split", {.positional = {"."}}).elements();
    for (Value& key : keys_) {
      if (call_string_method(key, "isdigit", {}).truthy()) key = apply_filter("int", key, {});
    }
  }

  Value operator()(Value item) const {
    for (const Value& key : keys_) {
      item = subscript(item, key);
      if (item.undefined() && !fallback_.is_none()) item = fallback_;
    }
    return folds_case_ && item.text() ? change_case(*item.text(), Case::kLower) : item;
  }

 private:
  std::vector<Value> keys_;
  bool folds_case_;
  Value fallback_;
};

struct KeyedItem {
  Value key, item;
};

template <class KeyOf>
std::vector<KeyedItem> sorted_by(const std::vector<Value>& items, const KeyOf& key_of, bool reverse) {
  std::list<KeyedItem> keyed;  // Its sort is stable.
  Extent extent;
  for (const Value& item : items) {
    keyed.push_back({key_of(item), item});
    extent.include(keyed.back().key);
  }
  keyed.sort([&](const KeyedItem& a, const KeyedItem& b) {
    return reverse ? comes_before(b.key, a.key) : comes_before(a.key, b.key);
  });
  return {keyed.begin(), keyed.end()};
}

std::vector<Value> without_keys(const std::vector<KeyedItem>& keyed) {
  std::vector<Value> items;
  items.reserve(keyed.size());
  for (const KeyedItem& one : keyed) items.push_back(one.item);
  return items;
}

Value sort_filter(const FilterCall& call) {
  const auto [reverse, cased, paths] =
      call.arguments.bind(call.name, {{"reverse"}, {"case_sensitive"}, {"attribute", nullptr}});
  std::vector<Getter> getters;
  for (const Value& path : paths.text() ? call_string_method(paths, "split", {.positional = {","}}).elements()
                                        : std::vector<Value>(1, paths))
    getters.emplace_back(path, !cased.truthy());
  const auto key_of = [&](const Value& item) {
    std::vector<Value> key;
    key.reserve(getters.size());
    for (const Getter& getter : getters) key.push_back(getter(item));
    return Value(std::move(key));
  };
  return without_keys(sorted_by(call.value.elements(), key_of, reverse.truthy()));
}

Value dictsort_filter(const FilterCall& call) {
  const auto [cased, by, reverse] =
      call.arguments.bind(call.name, {{"case_sensitive"}, {"by", "key"}, {"reverse"}});
  if (!call.value.is_mapping()) call.value.refuse_as("a mapping");
  if (by.as_text() != "key" && by.as_text() != "value") refuse("`dictsort` sorts by key or by value");
  const Getter getter(int64_t{by.as_text() == "value"}, !cased.truthy());
  return without_keys(sorted_by(call.value.dict()->items(), getter, reverse.truthy()));
}

Value groupby_filter(const FilterCall& call) {
  const auto [path, fallback, cased] =
      call.arguments.bind(call.name, {{"attribute"}, {"default", nullptr}, {"case_sensitive"}});
  const Getter getter(path, !cased.truthy(), fallback);
  const std::vector<KeyedItem> keyed = sorted_by(call.value.elements(), getter, false);
  std::vector<Value> groups;
  for (auto first = keyed.begin(); first != keyed.end();) {
    const auto end =
        std::find_if(first + 1, keyed.end(), [&](const KeyedItem& one) { return one.key != first->key; });
    groups.emplace_back(
        std::vector<Value>{Getter(path, false, fallback)(first->item), without_keys({first, end})},
        ListKind::kGroup);
    first = end;
  }
  return groups;
}

// unique, min and max.
Value pick_filter(const FilterCall& call) {
  const auto [cased, path] = call.arguments.bind(call.name, {{"case_sensitive"}, {"attribute", nullptr}});
  const Getter getter(path, !cased.truthy());
  std::vector<Value> items = call.value.elements();
  if (call.name != "unique")
    return items.empty() ? Value() : sorted_by(items, getter, call.name == "max")[0].item;
  std::set<std::string> seen;
  std::erase_if(items, [&](const Value& item) { return !seen.insert(hash_key(getter(item))).second; });
  return {std::move(items), ListKind::kGenerator};
}

Value sum_filter(const FilterCall& call) {
  auto [path, total] = call.arguments.bind(call.name, {{"attribute", nullptr}, {"start", int64_t{0}}});
  const Getter getter(path);
  if (!total.list()) {
    if (!total.is_number()) total.refuse_as("a number");
    for (const Value& item : call.value.elements()) total = apply_operator("+", total, getter(item));
    return total;
  }
  std::vector<Value> all = total.elements();
  for (const Value& item : call.value.elements()) {
    const std::vector<Value> more = getter(item).elements();
    all.insert(all.end(), more.begin(), more.end());
  }
  return {std::move(all), total.list()->kind};
}

// select, reject, selectattr and rejectattr.
Value select_filter(const FilterCall& call) {
  const int test_at = call.name.ends_with("attr") ? 1 : 0;
  const Getter getter(test_at == 1 ? call.arguments.get(0, "") : nullptr);
  const Value test = call.arguments.get(test_at, "");
  const Arguments rest = arguments_after(call.arguments, test_at + 1);
  std::vector<Value> kept;
  for (const Value& item : call.value.truthy() ? call.value.elements() : std::vector<Value>()) {
    const bool passes =
        test.undefined() ? getter(item).truthy() : apply_test(test.as_text(), getter(item), rest);
    if (passes == call.name.starts_with("select")) kept.push_back(item);
  }
  return {std::move(kept), ListKind::kGenerator};
}

Value map_filter(const FilterCall& call) {
  const bool by_filter = !call.arguments.positional.empty();
  if (!by_filter) call.arguments.bind(call.name, {{"attribute"}, {"default"}});
  const Value how = call.arguments.get(0, "attribute");
  const Arguments rest = arguments_after(call.arguments, 1);
  if (how == Value("map") && rest.get(0, "") == how) refuse("`map` of `map` of `map` is not supported");
  const Getter getter(how, false, call.arguments.get(1, "default", nullptr));
  std::vector<Value> results;
  Extent extent;
  for (const Value& item : call.value.truthy() ? call.value.elements() : std::vector<Value>()) {
    results.push_back(by_filter ? apply_filter(how.as_text(), item, rest) : getter(item));
    extent.include(results.back());
  }
  return {std::move(results), ListKind::kGenerator};
}

Value join_filter(const FilterCall& call) {
  const auto [separator, path] = call.arguments.bind(call.name, {{"d"}, {"attribute", nullptr}});
  const Getter getter(path);
  std::vector<Value> texts = call.value.elements();
  for (Value& item : texts) item = to_text(getter(item));
  return call_string_method(to_text(separator), "join", {.positional = {Value(std::move(texts))}});
}

// `batch` is told the size of its parts, and `slice` their number.
Value divide_filter(const FilterCall& call) {
  const bool by_size = call.name == "batch";
  const auto [given, fill] =
      call.arguments.bind(call.name, {{by_size ? "linecount" : "slices"}, {"fill_with", nullptr}});
  const int64_t count = given.as_int();
  if (count < 1) refuse("`{}` needs a count of at least 1", call.name);
  check_weight(count);
  const std::vector<Value> items = call.value.elements();
  const int64_t total = std::ssize(items);
  std::vector<Value> parts;
  for (int64_t at = 0; by_size ? at < total : std::ssize(parts) < count;) {
    const int64_t size =
        by_size ? std::min(count, total - at) : total / count + int64_t{std::ssize(parts) < total % count};
    std::vector<Value> part(items.begin() + at, items.begin() + at + size);
    if (!fill.is_none()) part.resize(by_size ? count : total / count + 1, fill);
    parts.emplace_back(std::move(part));
    at += size;
  }
  return {std::move(parts), ListKind::kGenerator};
}

// The filters that take no arguments.
Value plain_filter(const FilterCall& call) {
  call.arguments.allow(call.name);
  const Value& value = call.value;
  const List* list = value.list();
  if (call.name == "length" || call.name == "count") {
    if (value.text()) return count_characters(*value.text());
    return int64_t{list != nullptr ? std::ssize(list->items) : std::ssize(value.elements())};
  }
  if (call.name == "list") return value.elements();
  if (call.name == "items") {
    if (!value.is_mapping() && !value.undefined()) value.refuse_as("a mapping");
    return {value.dict() ? value.dict()->items() : std::vector<Value>(), ListKind::kGenerator};
  }
  const bool generates = list != nullptr && list->kind == ListKind::kGenerator;
  if (call.name == "reverse") {
    if (value.text()) return slice(value, nullptr, nullptr, int64_t{-1});
    const std::vector<Value> items = value.elements();
    return {{items.rbegin(), items.rend()}, generates ? ListKind::kList : ListKind::kGenerator};
  }
  if (list == nullptr) return apply_filter(call.name, value.elements(), {});
  if (list->taken == list->items.size()) return {};
  if (call.name == "last") return list->items.back();
  return list->items[generates ? list->taken++ : 0];
}

}  // namespace

FilterTable list_filters() {
  // clang-format off
  return {{"sort", sort_filter}, {"dictsort", dictsort_filter}, {"groupby", groupby_filter},
          {"unique", pick_filter}, {"min", pick_filter}, {"max", pick_filter}, {"sum", sum_filter},
          {"select", select_filter}, {"reject", select_filter},
          {"selectattr", select_filter}, {"rejectattr", select_filter},
          {"map", map_filter}, {"join", join_filter}, {"batch", divide_filter}, {"slice", divide_filter},
          {"length", plain_filter}, {"count", plain_filter}, {"list", plain_filter}, {"items", plain_filter},
          {"reverse", plain_filter}, {"first", plain_filter}, {"last", plain_filter}};
  // clang-format on
}

}  // namespace weft::text::jinja
