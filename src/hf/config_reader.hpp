// The values of a config.json, refused by name if they are out of range.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "base/json.hpp"

namespace weft::hf {

constexpr int64_t kMaxHiddenSize = 1 << 20;
constexpr int64_t kMaxVocabulary = 1 << 26;
constexpr int64_t kMaxLayers = 4096;
constexpr int64_t kMaxHeads = 4096;

inline double positive_setting(const Json& holder, std::string_view key,
                               std::optional<double> fallback = {}) {
  const double value = fallback ? holder.get_double(key, *fallback) : holder.get_double(key);
  if (!(value > 0)) refuse("{} is {}; it must be above 0", holder[key].where(), value);
  return value;
}

// Records the keys that it is asked for, and those are the ones that model.override may add to a config. So a
// family asks for each of its keys whatever the values of the others.
class ConfigReader {
 public:
  explicit ConfigReader(Json json) : json_(std::move(json)) {}

  // Records nothing: for a key that is looked at only to be refused.
  const Json& json() const { return json_; }
  // Records a key, and gives the whole config to read it from.
  const Json& accept(std::string_view key) {
    keys_.emplace(key);
    return json_;
  }
  const std::set<std::string>& keys() const { return keys_; }

  Json operator[](std::string_view key) { return accept(key)[key]; }
  bool flag(std::string_view key, bool fallback) { return accept(key).get_bool(key, fallback); }
  int64_t integer(std::string_view key, int64_t fallback) { return accept(key).get_int(key, fallback); }
  double number(std::string_view key, double fallback) { return accept(key).get_double(key, fallback); }
  double positive(std::string_view key, double fallback) {
    return positive_setting(accept(key), key, fallback);
  }

  int64_t size(std::string_view key, int64_t fallback, int64_t limit) {
    const int64_t value = integer(key, fallback);
    if (value < 1 || value > limit) refuse("{} is {}; weft takes 1 to {}", json_[key].where(), value, limit);
    return value;
  }

  float rate(std::string_view key, double fallback) {
    const auto value = static_cast<float>(number(key, fallback));
    if (!(value >= 0 && value < 1))
      refuse("{} is {}; it must be at least 0 and below 1", json_[key].where(), value);
    return value;
  }

 private:
  Json json_;
  std::set<std::string> keys_;
};

}  // namespace weft::hf
