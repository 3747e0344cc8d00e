// The values of a Jinja template, which behave as Python's do. Copies are cheap.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/json.hpp"

namespace weft::text::jinja {

constexpr size_t kMaxTextBytes = size_t{256} << 20;
// A value's weight counts its parts, and its text in units of this size. It measures both memory and work.
constexpr size_t kBytesPerWeight = 32;
constexpr int64_t kMaxWeight = kMaxTextBytes / kBytesPerWeight;

struct Statement;
struct List;
struct Dict;

struct Undefined {
  std::string_view name;  // In the template's tree, or empty.
};
struct Function;
// Tuples and views print differently. A generator is true even when empty, and gives each item only once.
// A group is the tuple that `groupby` makes.
enum class ListKind { kList, kTuple, kGroup, kGenerator, kRange, kKeys, kValues, kItems };

class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : content_(undefined) {}
  Value(std::nullptr_t) : content_(nullptr) {}
  Value(bool flag) : content_(flag) {}
  Value(int64_t integer) : content_(integer) {}
  Value(double real) : content_(real) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(std::vector<Value> items, ListKind kind = ListKind::kList);
  Value(Dict dict);
  Value(Function function);
  static Value from_json(const Json& json);
  // What `safe` makes: a text that escapes HTML in whatever is added to it.
  static Value markup(std::string text);

  // Each gives null for a value of another type.
  const Undefined* undefined() const { return std::get_if<Undefined>(&content_); }
  const bool* flag() const { return std::get_if<bool>(&content_); }
  const int64_t* integer() const { return std::get_if<int64_t>(&content_); }
  const double* real() const { return std::get_if<double>(&content_); }
  const Function* function() const { return shared<const Function>(); }
  const std::string* text() const {
    const Markup* marked = shared<const Markup>();
    return marked != nullptr ? &marked->text : shared<const std::string>();
  }
  const List* list() const { return shared<const List>(); }
  const Dict* dict() const { return shared<Dict>(); }
  Dict* as_namespace() const;
  bool is_markup() const { return shared<const Markup>() != nullptr; }
  bool is_mapping() const { return dict() != nullptr && as_namespace() == nullptr; }
  bool is_tuple() const;
  // A list, tuple or range, whose items have positions.
  bool is_indexed() const;
  bool is_none() const { return std::holds_alternative<std::nullptr_t>(content_); }
  bool is_whole() const { return flag() != nullptr || integer() != nullptr; }
  bool is_number() const { return is_whole() || real() != nullptr; }

  // Each refuses a value of another type.
  int64_t as_int() const;
  double as_double() const;
  const std::string& as_text() const;
  [[noreturn]] void refuse_as(std::string_view wanted) const;

  bool truthy() const;
  int64_t weight() const;
  // What a loop over it visits: items, keys or characters. It uses up a generator.
  std::vector<Value> elements() const;
  bool operator==(const Value& other) const;

 private:
  struct Markup {
    std::string text;
  };

  template <class T>
  T* shared() const {
    const auto* pointer = std::get_if<std::shared_ptr<T>>(&content_);
    return pointer != nullptr ? pointer->get() : nullptr;
  }

  std::variant<Undefined, std::nullptr_t, bool, int64_t, double, std::shared_ptr<const Function>,
               std::shared_ptr<const std::string>, std::shared_ptr<const Markup>, std::shared_ptr<const List>,
               std::shared_ptr<Dict>>
      content_;
};

// A global function, a method with its owner, a macro, or the `loop` of a running loop.
struct Function {
  std::string_view name;
  Value owner;
  const Statement* body = nullptr;
  int64_t scope = 0;  // The number of the scope in which the macro was defined, or the loop runs.
};

// Kept by each container, so that no value can grow too deep to walk or too large to print.
struct Extent {
  int depth = 1;
  int64_t weight = 1;
  void include(const Value& part);
};

struct List {
  std::vector<Value> items;
  ListKind kind = ListKind::kList;
  Extent extent;
  mutable size_t taken = 0;  // The items that a generator has given.
};

struct Dict {
  // A key that is no string is filed under its `hash_key`.
  std::vector<std::string> order;
  std::map<std::string, Value, std::less<>> values;
  std::map<std::string, Value, std::less<>> other_keys;
  Extent extent;
  bool is_namespace = false;  // The one kind of value that a template can change.
  int64_t label = -1;         // If not negative, `render` reports what a loop writes for this value.

  void set(std::string_view key, Value value);
  const Value* find(std::string_view key) const;
  bool has(std::string_view key) const { return values.contains(key); }
  // The same for a key of any type that Python can hash.
  void set_item(const Value& key, Value value);
  const Value* find_item(const Value& key) const;
  std::vector<Value> keys() const;
  // Tuples of a key and its value.
  std::vector<Value> items() const;
};

// The same text for values that are the same key, such as 1, 1.0 and true. A string is its own.
std::string hash_key(const Value& key);

struct Parameter {
  std::string_view name;
  Value fallback{};
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string, Value>> named;

  // The argument at `position` or called `name`.
  Value get(size_t position, std::string_view name, Value fallback = {}) const;
  // Refuses more arguments than `parameters`, one called otherwise, and one that is given twice.
  void allow(std::string_view callee, std::span<const Parameter> parameters = {}) const;
  // The same, and then each parameter's value.
  template <size_t N>
  std::array<Value, N> bind(std::string_view callee, const Parameter (&parameters)[N]) const {
    allow(callee, parameters);
    std::array<Value, N> values;
    for (size_t at = 0; at < N; ++at) values[at] = get(at, parameters[at].name, parameters[at].fallback);
    return values;
  }
};

// Refuses to grow `text` beyond kMaxTextBytes.
void append_text(std::string& text, std::string_view more);
void check_weight(int64_t weight);

}  // namespace weft::text::jinja
