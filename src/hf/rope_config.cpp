#include "hf/rope_config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hf/config_reader.hpp"

namespace weft::hf {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

std::string rope_type(const Json& settings) {
  return settings.get_string("rope_type", settings.get_string("type", "default"));
}

double rope_theta(const Json& config, double fallback) {
  return positive_setting(rope_settings(config), "rope_theta",
                          positive_setting(config, "rope_theta", fallback));
}

// Long wavelengths are stretched by `factor`, short ones stay, and those between are blended.
void scale_llama3(model::RopeConfig& rope, const Json& settings, double trained_positions) {
  const double factor = positive_setting(settings, "factor");
  const double low = positive_setting(settings, "low_freq_factor");
  const double high = positive_setting(settings, "high_freq_factor");
  if (high < low)
    refuse("{} is {}; it must not be below low_freq_factor", settings["high_freq_factor"].where(), high);
  for (float& frequency : rope.inverse_frequencies) {
    const double turns = trained_positions * frequency / kTurn;
    const double kept = turns <= low ? 0 : std::min(1.0, (turns - low) / (high - low));
    frequency = static_cast<float>(frequency * (kept + (1 - kept) / factor));
  }
}

double sharpening(double factor, double by) { return factor <= 1 ? 1 : 0.1 * by * std::log(factor) + 1; }

// Ding et al., "LongRoPE", 2024: each pair has a factor of its own, from one of two lists.
void scale_long_rope(model::RopeConfig& rope, const Json& settings, double trained_positions,
                     double positions) {
  const auto divided = [&](const char* key) {
    std::vector<float> frequencies = rope.inverse_frequencies;
    const std::vector<Json> factors = settings.at(key).items();
    if (factors.size() != frequencies.size())
      refuse("{} has {} factors for {} rotated pairs", settings[key].where(), factors.size(),
             frequencies.size());
    for (size_t i = 0; i < factors.size(); ++i) {
      if (!(factors[i].as_double() > 0)) refuse("{} must be above 0", factors[i].where());
      frequencies[i] /= static_cast<float>(factors[i].as_double());
    }
    return frequencies;
  };
  rope.long_frequencies = divided("long_factor");
  rope.inverse_frequencies = divided("short_factor");
  rope.short_positions = std::llround(std::min(trained_positions, 1e18));
  const double factor = positive_setting(settings, "factor", positions / trained_positions);
  const double derived = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(trained_positions)) : 1;
  rope.magnitude = static_cast<float>(positive_setting(settings, "attention_factor", derived));
}

// Peng et al., "YaRN", 2023: the blend runs over the dimensions, and attention is sharpened to match.
void scale_yarn(model::RopeConfig& rope, const Json& settings, double theta, double trained_positions,
                double positions) {
  const double factor = positive_setting(settings, "factor", positions / trained_positions);
  rope.stretched_positions = trained_positions * factor;
  const double mscale = settings.get_double("mscale", 0);
  const double mscale_all = settings.get_double("mscale_all_dim", 0);
  const double derived = mscale != 0 && mscale_all != 0
                             ? sharpening(factor, mscale) / sharpening(factor, mscale_all)
                             : sharpening(factor, 1);
  rope.magnitude = static_cast<float>(positive_setting(settings, "attention_factor", derived));

  const auto pairs = static_cast<double>(rope.inverse_frequencies.size());
  const auto pair_that_turns = [&](const char* key, double fallback) {
    return pairs * std::log(trained_positions / (positive_setting(settings, key, fallback) * kTurn)) /
           std::log(theta);
  };
  double low = pair_that_turns("beta_fast", 32);
  double high = pair_that_turns("beta_slow", 1);
  if (settings.get_bool("truncate", true)) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, 2 * pairs - 1);
  const double span = high == low ? 0.001 : high - low;
  double pair = 0;
  for (float& frequency : rope.inverse_frequencies) {
    const double stretched = std::clamp((pair++ - low) / span, 0.0, 1.0);
    frequency = static_cast<float>(frequency * (1 - stretched + stretched / factor));
  }
}

}  // namespace

// Where both spellings are present, `transformers` lets the old one win.
Json rope_settings(const Json& config) {
  return config[config["rope_scaling"].size() > 0 ? "rope_scaling" : "rope_parameters"];
}

double yarn_sharpening(const Json& settings, std::string_view key) {
  const double by = settings.get_double(key, 0);
  return rope_type(settings) == "default" || by == 0 ? 1
                                                     : sharpening(positive_setting(settings, "factor"), by);
}

model::RopeConfig read_rope(const Json& config, const Json& settings, int head_dim, int64_t max_positions,
                            const RopeDefaults& defaults) {
  const std::string type = rope_type(settings);
  const char* share_key = "partial_rotary_factor";
  const Json& holder = settings.has(share_key) ? settings : config;
  const double share =
      positive_setting(holder, share_key, defaults.rotated_share > 0 ? defaults.rotated_share : 1);
  if (share != 1 && defaults.rotated_share == 0 && type != "proportional")
    refuse("{} is not implemented; this family has no partial RoPE", holder[share_key].where());
  if (share > 1) refuse("{} is {}; it must not be above 1", holder[share_key].where(), share);
  for (const std::string& key : settings.keys()) {
    if (settings[key].is_object())
      refuse("{}: RoPE settings by layer type are not implemented for this family", settings[key].where());
  }
  const auto rotated = static_cast<int>(head_dim * share);
  // The proportional type pairs the whole head's features, and leaves the slow pairs still.
  const int paired = type == "proportional" ? head_dim : rotated;
  if (paired % 2 != 0 || paired == 0)
    refuse("{}: {} of each head's {} features would be rotated; RoPE needs an even size",
           share == 1 ? config["head_dim"].where() : holder[share_key].where(), paired, head_dim);
  const double theta = positive_setting(settings, "rope_theta", defaults.theta);
  model::RopeConfig rope;
  for (int i = 0; i < paired; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(paired);
    rope.inverse_frequencies.push_back(i + 2 <= rotated ? 1 / std::pow(static_cast<float>(theta), exponent)
                                                        : 0);
  }

  const auto positions = static_cast<double>(max_positions);
  const char* trained_key = "original_max_position_embeddings";
  const double trained =
      positive_setting(config, trained_key, positive_setting(settings, trained_key, positions));
  if (type == "linear" || (type == "proportional" && settings.has("factor"))) {
    for (float& frequency : rope.inverse_frequencies)
      frequency /= static_cast<float>(positive_setting(settings, "factor"));
    rope.stretched_positions = trained * positive_setting(settings, "factor");
  } else if (type == "longrope" || type == "su" || (type == "yarn" && settings.has("long_factor"))) {
    scale_long_rope(rope, settings, trained, positions);
  } else if (type == "llama3") {
    scale_llama3(rope, settings, trained);
  } else if (type == "yarn") {
    scale_yarn(rope, settings, theta, trained, positions);
  } else if (type != "default" && type != "proportional") {
    refuse(
        "{}: the RoPE type \"{}\" is not implemented; weft has default, linear, llama3, longrope, "
        "proportional and yarn",
        settings.where(), type);
  }
  return rope;
}

Json with_both_rope_spellings(Json config, double default_theta) {
  const double theta = rope_theta(config, default_theta);
  Json settings = rope_settings(config).is_null() ? Json::object() : rope_settings(config);
  const std::string type = rope_type(settings);
  settings.set("rope_type", type).erase("rope_theta");
  config.set("rope_scaling", type == "default" ? Json() : settings);
  config.set("rope_theta", theta);
  config.set("rope_parameters", settings.set("rope_theta", theta));
  return config;
}

std::vector<std::string> rope_keys(std::string_view type) {
  const char* trained = "original_max_position_embeddings";
  if (type == "default") return {"rope_type", "rope_theta"};
  if (type == "linear") return {"rope_type", "rope_theta", "factor"};
  if (type == "longrope")
    return {"rope_type", "rope_theta", "factor", trained, "attention_factor", "short_factor", "long_factor"};
  if (type == "llama3")
    return {"rope_type", "rope_theta", "factor", trained, "low_freq_factor", "high_freq_factor"};
  if (type != "yarn") return {};
  return {"rope_type", "rope_theta", "factor", trained,          "attention_factor",
          "beta_fast", "beta_slow",  "mscale", "mscale_all_dim", "truncate"};
}

}  // namespace weft::hf
