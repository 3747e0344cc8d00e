// A JSON value for reading configs and building small documents. Copies are cheap and independent. A value
// remembers the file and key it was reached by, so that a wrong type is refused by name.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace weft::inline base {

class Json {
 public:
  static constexpr int kMaxDepth = 128;

  Json() = default;  // null
  Json(bool value);
  Json(int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<int64_t>(value)) {}
  Json(double value);
  Json(std::string value);
  Json(std::string_view value) : Json(std::string(value)) {}
  Json(const char* value) : Json(std::string(value)) {}
  static Json object();
  static Json array();
  template <class Items>
  static Json array_of(const Items& items) {
    Json result = array();
    for (const auto& item : items) result.push(item);
    return result;
  }

  // `origin` names the text in messages, and `first_line` is the line of that file on which it starts.
  static Json parse(std::string_view text, std::string_view origin, int64_t first_line = 1);

  bool is_null() const;
  bool is_bool() const;
  bool is_int() const;     // Written with neither a point nor an exponent.
  bool is_number() const;  // Integers too.
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  // Each refuses a value of another type, null included. as_int accepts a whole number such as 1e4.
  bool as_bool() const;
  int64_t as_int() const;
  double as_double() const;
  std::string as_string() const;

  // Objects. A key that holds null counts as absent, and null itself reads as an empty object.
  bool has(std::string_view key) const { return !(*this)[key].is_null(); }
  bool has_null(std::string_view key) const;
  Json operator[](std::string_view key) const;  // Null if absent.
  Json at(std::string_view key) const;          // Refuses if absent.
  std::vector<std::string> keys() const;        // In order, with those that hold null.

  bool get_bool(std::string_view key) const { return at(key).as_bool(); }
  int64_t get_int(std::string_view key) const { return at(key).as_int(); }
  double get_double(std::string_view key) const { return at(key).as_double(); }
  std::string get_string(std::string_view key) const { return at(key).as_string(); }
  bool get_bool(std::string_view key, bool fallback) const { return has(key) ? get_bool(key) : fallback; }
  int64_t get_int(std::string_view key, int64_t fallback) const { return has(key) ? get_int(key) : fallback; }
  double get_double(std::string_view key, double fallback) const {
    return has(key) ? get_double(key) : fallback;
  }
  std::string get_string(std::string_view key, std::string_view fallback) const {
    return has(key) ? get_string(key) : std::string(fallback);
  }

  // A key that is there keeps its place. To change a nested value, change a copy of it and set that.
  Json& set(std::string_view key, const Json& value);
  Json& erase(std::string_view key);

  // Arrays. Null reads as an empty array.
  std::vector<Json> items() const;
  Json& push(const Json& value);

  // The items of an array or the keys of an object; otherwise 0.
  int64_t size() const;

  // One line, or with `indent` spaces a level. Numbers round-trip, one that is not finite is null, and
  // bytes that are not UTF-8 become U+FFFD.
  std::string dump(int indent = 0) const;

  // "model/config.json: rope_scaling.factor", to open a message about this value.
  std::string where() const;

  // By content: the order of keys does not count, and 1 equals 1.0.
  bool operator==(const Json& other) const;

 private:
  struct Node;
  class Builder;

  Json child(std::shared_ptr<Node> node, std::string key_path) const;
  Node& own_node();
  [[noreturn]] void refuse_type(std::string_view wanted) const;

  std::shared_ptr<Node> node_;  // Absent for null. Shared until changed.
  std::shared_ptr<const std::string> origin_;
  std::string key_path_;
};

}  // namespace weft::inline base
