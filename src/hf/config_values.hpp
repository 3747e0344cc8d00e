// Numbers from config.json, refused by name if they are out of range.
#pragma once

#include <optional>
#include <string_view>

#include "base/error.hpp"
#include "base/json.hpp"

namespace weft::hf {

inline int64_t size_setting(const Json& config, std::string_view key, int64_t fallback, int64_t limit) {
  const int64_t value = config.get_int(key, fallback);
  if (value < 1 || value > limit) refuse("{} is {}; weft takes 1 to {}", config[key].where(), value, limit);
  return value;
}

inline double positive_setting(const Json& config, std::string_view key,
                               std::optional<double> fallback = {}) {
  const double value = fallback ? config.get_double(key, *fallback) : config.get_double(key);
  if (!(value > 0)) refuse("{} is {}; it must be above 0", config[key].where(), value);
  return value;
}

inline float rate_setting(const Json& config, std::string_view key, double fallback) {
  const auto value = static_cast<float>(config.get_double(key, fallback));
  if (!(value >= 0 && value < 1))
    refuse("{} is {}; it must be at least 0 and below 1", config[key].where(), value);
  return value;
}

}  // namespace weft::hf
