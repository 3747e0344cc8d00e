// Json over nlohmann's parser and number printer. The tree is weft's own, because nlohmann's ordered
// objects take quadratic time to fill, and a vocabulary can have 250,000 keys. Boost.JSON needs a newer Boost
// than Debian 12 has by default.
#include "base/json.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <variant>

#include "base/error.hpp"
#include "base/python_json.hpp"

namespace weft::inline base {

struct Json::Node {
  using Pointer = std::shared_ptr<Node>;
  using Array = std::vector<Pointer>;
  // A record's few keys are searched in order. A vocabulary's are found through a flat hash table.
  class Object {
   public:
    struct Member {
      std::string key;
      Pointer value;
    };

    const std::vector<Member>& members() const { return members_; }

    const Member* find(std::string_view key) const {
      const size_t at = place_of(key);
      return at < members_.size() ? &members_[at] : nullptr;
    }

    void set(std::string_view key, Pointer item) {
      if (const size_t at = place_of(key); at < members_.size()) {
        members_[at].value = std::move(item);
        return;
      }
      members_.push_back({std::string(key), std::move(item)});
      2 * members_.size() > slots_.size() ? index_all() : void(slots_[slot_of(key)] = members_.size() - 1);
    }

    void erase(std::string_view key) {
      std::erase_if(members_, [&](const Member& member) { return member.key == key; });
      index_all();
    }

   private:
    static constexpr size_t kMostUnindexed = 16;
    static constexpr uint32_t kFreeSlot = UINT32_MAX;

    // Past the members if it is absent.
    size_t place_of(std::string_view key) const {
      if (!slots_.empty()) return slots_[slot_of(key)];
      return std::ranges::find(members_, key, &Member::key) - members_.begin();
    }

    size_t slot_of(std::string_view key) const {
      const size_t mask = slots_.size() - 1;
      size_t slot = std::hash<std::string_view>()(key) & mask;
      while (slots_[slot] != kFreeSlot && members_[slots_[slot]].key != key) slot = (slot + 1) & mask;
      return slot;
    }

    void index_all() {
      slots_.assign(members_.size() > kMostUnindexed ? std::bit_ceil(4 * members_.size()) : 0, kFreeSlot);
      for (uint32_t at = 0; at < members_.size() && !slots_.empty(); ++at)
        slots_[slot_of(members_[at].key)] = at;
    }

    std::vector<Member> members_;
    std::vector<uint32_t> slots_;  // A power of two of them, at most half in use; or none.
  };

  std::variant<bool, int64_t, double, std::string, Array, Object> value;

  template <class T>
  static Pointer make(T content) {
    auto node = std::make_shared<Node>();
    node->value.emplace<T>(std::move(content));
    return node;
  }

  template <class T>
  static T* get(const Pointer& node) {
    return node ? std::get_if<T>(&node->value) : nullptr;
  }

  static void print_string(const std::string& text, std::string& out) {
    out += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }

  static void print(const Pointer& node, int indent, int64_t depth, std::string& out) {
    const auto new_line = [&](int64_t level) {
      if (indent > 0) out.append("\n").append(level * indent, ' ');
    };
    const auto print_all = [&](std::string_view brackets, size_t count, const auto& print_one) {
      out += brackets.front();
      for (size_t index = 0; index < count; ++index) {
        if (index > 0) out += ',';
        new_line(depth + 1);
        print_one(index);
      }
      if (count > 0) new_line(depth);
      out += brackets.back();
    };
    if (const auto* flag = get<bool>(node)) {
      out += *flag ? "true" : "false";
    } else if (const auto* integer = get<int64_t>(node)) {
      out += std::to_string(*integer);
    } else if (const auto* real = get<double>(node)) {
      out += nlohmann::json(*real).dump();
    } else if (const auto* text = get<std::string>(node)) {
      print_string(*text, out);
    } else if (const auto* items = get<Array>(node)) {
      print_all("[]", items->size(), [&](size_t index) { print((*items)[index], indent, depth + 1, out); });
    } else if (const auto* object = get<Object>(node)) {
      print_all("{}", object->members().size(), [&](size_t index) {
        print_string(object->members()[index].key, out);
        out += indent > 0 ? ": " : ":";
        print(object->members()[index].value, indent, depth + 1, out);
      });
    } else {
      out += "null";
    }
  }
};

// Receives the events of nlohmann's SAX parser.
class Json::Builder {
 public:
  Builder(std::string_view text, std::string_view origin, int64_t first_line)
      : text_(text), origin_(origin), first_line_(first_line) {}

  // Python's additions to JSON cost a second pass, in which they are spelled so that the parser takes them.
  Node::Pointer build() {
    if (nlohmann::json::sax_parse(text_.begin(), text_.end(), this)) return root_;
    const std::string strict =
        hide_lone_surrogates(replace_non_finite(text_, kNanSpelling, kInfinitySpelling));
    text_ = strict;
    is_respelled_ = true;
    open_.clear();
    WEFT_ASSERT(nlohmann::json::sax_parse(strict.begin(), strict.end(), this));
    return root_;
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(Node::make(value)); }
  bool number_integer(int64_t value) { return add(Node::make(value)); }
  bool number_unsigned(uint64_t value) {
    if (value > INT64_MAX) return add(Node::make(static_cast<double>(value)));
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& spelling) {
    if (is_respelled_ && spelling == kNanSpelling) value = NAN;
    if (is_respelled_ && spelling.ends_with(kInfinitySpelling)) value *= HUGE_VAL;
    return add(Node::make(value));
  }
  bool string(std::string& value) {
    if (is_respelled_) restore_lone_surrogates(value);
    return add(Node::make(value));
  }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }  // Text has none.
  bool start_object(size_t /*count*/) { return open(Node::make(Node::Object{})); }
  bool start_array(size_t /*count*/) { return open(Node::make(Node::Array{})); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    if (is_respelled_) restore_lone_surrogates(name);
    key_ = name;
    return true;
  }

  bool parse_error(size_t bytes_read, const std::string& /*token*/, const std::exception& error) const {
    if (!is_respelled_) return false;
    const std::string_view before = text_.substr(0, std::max<size_t>(bytes_read, 1) - 1);
    // The library's message opens with its own code and position, and ends by quoting raw input.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != std::string_view::npos ? dash + 3 : reason.find("] ") + 2);
    refuse("{}, line {}: not valid JSON: {:.200}", origin_, first_line_ + std::ranges::count(before, '\n'),
           reason);
  }

 private:
  static constexpr std::string_view kNanSpelling = "0E00000", kInfinitySpelling = "1E00000";

  bool add(Node::Pointer node) {
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (auto* items = Node::get<Node::Array>(open_.back())) {
      items->push_back(std::move(node));
    } else {
      std::get<Node::Object>(open_.back()->value).set(key_, std::move(node));
    }
    return true;
  }

  bool open(Node::Pointer node) {
    if (open_.size() >= kMaxDepth) {
      refuse("{}: the JSON that starts on line {} nests deeper than {} levels", origin_, first_line_,
             kMaxDepth);
    }
    add(node);
    open_.push_back(std::move(node));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::string_view origin_;
  int64_t first_line_;
  Node::Pointer root_;
  std::vector<Node::Pointer> open_;
  std::string key_;
  bool is_respelled_ = false;
};

Json::Json(bool value) : node_(Node::make(value)) {}
Json::Json(int64_t value) : node_(Node::make(value)) {}
Json::Json(double value) : node_(Node::make(value)) {}
Json::Json(std::string value) : node_(Node::make(std::move(value))) {}

Json Json::object() { return Json().child(Node::make(Node::Object{}), ""); }
Json Json::array() { return Json().child(Node::make(Node::Array{}), ""); }

Json Json::parse(std::string_view text, std::string_view origin, int64_t first_line) {
  Json result;
  result.node_ = Builder(text, origin, first_line).build();
  result.origin_ = std::make_shared<const std::string>(origin);
  return result;
}

bool Json::is_null() const { return !node_; }
bool Json::is_bool() const { return Node::get<bool>(node_) != nullptr; }
bool Json::is_int() const { return Node::get<int64_t>(node_) != nullptr; }
bool Json::is_number() const { return is_int() || Node::get<double>(node_) != nullptr; }
bool Json::is_string() const { return Node::get<std::string>(node_) != nullptr; }
bool Json::is_array() const { return Node::get<Node::Array>(node_) != nullptr; }
bool Json::is_object() const { return Node::get<Node::Object>(node_) != nullptr; }

bool Json::as_bool() const {
  if (!is_bool()) refuse_type("true or false");
  return std::get<bool>(node_->value);
}

int64_t Json::as_int() const {
  if (is_int()) return std::get<int64_t>(node_->value);
  const auto* real = Node::get<double>(node_);
  if (real == nullptr || *real != std::trunc(*real)) refuse_type("a whole number");
  if (std::abs(*real) >= 0x1p63) refuse_type("a whole number that fits in 64 bits");
  return static_cast<int64_t>(*real);
}

double Json::as_double() const {
  if (!is_number()) refuse_type("a number");
  const double value = is_int() ? static_cast<double>(as_int()) : std::get<double>(node_->value);
  if (origin_ && !std::isfinite(value)) refuse("{} is {}, but must be a finite number", where(), value);
  return value;
}

std::string Json::as_string() const {
  if (!is_string()) refuse_type("a string");
  return std::get<std::string>(node_->value);
}

bool Json::has_null(std::string_view key) const {
  return !has(key) && is_object() && std::get<Node::Object>(node_->value).find(key) != nullptr;
}

Json Json::operator[](std::string_view key) const {
  Node::Pointer value;
  if (const auto* members = Node::get<Node::Object>(node_)) {
    if (const auto* member = members->find(key)) value = member->value;
  } else if (!is_null()) {
    refuse_type("an object");
  }
  return child(std::move(value), key_path_.empty() ? std::string(key) : (key_path_ + '.').append(key));
}

Json Json::at(std::string_view key) const {
  Json value = (*this)[key];
  if (value.is_null()) refuse("{} is {}", value.where(), has_null(key) ? "null; give it a value" : "missing");
  return value;
}

std::vector<std::string> Json::keys() const {
  if (is_null()) return {};
  if (!is_object()) refuse_type("an object");
  std::vector<std::string> keys;
  keys.reserve(size());
  for (const auto& member : std::get<Node::Object>(node_->value).members()) keys.push_back(member.key);
  return keys;
}

Json& Json::set(std::string_view key, const Json& value) {
  Node::Pointer item = value.node_;  // Taken first, in case `value` is this object.
  if (is_null()) node_ = Node::make(Node::Object{});
  if (!is_object()) refuse_type("an object");
  std::get<Node::Object>(own_node().value).set(key, std::move(item));
  return *this;
}

Json& Json::erase(std::string_view key) {
  if (!has(key) && !has_null(key)) return *this;
  std::get<Node::Object>(own_node().value).erase(key);
  return *this;
}

std::vector<Json> Json::items() const {
  std::vector<Json> result;
  if (is_null()) return result;
  if (!is_array()) refuse_type("a list");
  result.reserve(size());
  for (const Node::Pointer& item : std::get<Node::Array>(node_->value)) {
    result.push_back(child(item, key_path_ + '[' + std::to_string(result.size()) + ']'));
  }
  return result;
}

Json& Json::push(const Json& value) {
  Node::Pointer item = value.node_;
  if (is_null()) node_ = Node::make(Node::Array{});
  if (!is_array()) refuse_type("a list");
  std::get<Node::Array>(own_node().value).push_back(std::move(item));
  return *this;
}

int64_t Json::size() const {
  if (const auto* members = Node::get<Node::Object>(node_)) return std::ssize(members->members());
  return is_array() ? std::ssize(std::get<Node::Array>(node_->value)) : 0;
}

std::string Json::dump(int indent) const {
  std::string out;
  Node::print(node_, indent, 0, out);
  return out;
}

std::string Json::where() const {
  if (!origin_) return key_path_.empty() ? "the JSON value" : key_path_;
  return key_path_.empty() ? *origin_ : fmt::format("{}: {}", *origin_, key_path_);
}

bool Json::operator==(const Json& other) const {
  if (is_int() && other.is_int()) return as_int() == other.as_int();
  if (is_number() && other.is_number()) {
    const double mine = Json().child(node_, "").as_double(),
                 theirs = Json().child(other.node_, "").as_double();
    return mine == theirs || (std::isnan(mine) && std::isnan(theirs));
  }
  if (is_null() || other.is_null()) return is_null() && other.is_null();
  if (node_->value.index() != other.node_->value.index() || size() != other.size()) return false;
  if (is_bool()) return as_bool() == other.as_bool();
  if (is_string()) return as_string() == other.as_string();
  if (is_array()) return items() == other.items();
  return std::ranges::all_of(keys(), [&](const std::string& key) {
    return (*this)[key] == other[key] && has_null(key) == other.has_null(key);
  });
}

Json Json::child(std::shared_ptr<Node> node, std::string key_path) const {
  Json result;
  result.node_ = std::move(node);
  result.origin_ = origin_;
  result.key_path_ = std::move(key_path);
  return result;
}

Json::Node& Json::own_node() {
  if (node_.use_count() > 1) node_ = std::make_shared<Node>(*node_);
  return *node_;
}

void Json::refuse_type(std::string_view wanted) const {
  std::string found = is_array() ? "a list" : is_object() ? "an object" : dump();
  if (const auto* real = Node::get<double>(node_); real != nullptr && !std::isfinite(*real))
    found = "not finite";
  refuse("{} is {:.60}, but must be {}", where(), found, wanted);
}

}  // namespace weft::inline base
