#include "hf/rope_config.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "hf/config_reader.hpp"

namespace weft::hf {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// Where both spellings are present, `transformers` lets the old one win.
Json rope_settings(const Json& config) {
  return config[config["rope_scaling"].size() > 0 ? "rope_scaling" : "rope_parameters"];
}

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

// Peng et al., "YaRN", 2023: the blend runs over the dimensions, and attention is sharpened to match.
void scale_yarn(model::RopeConfig& rope, const Json& settings, double theta, double trained_positions,
                double positions) {
  const double factor = positive_setting(settings, "factor", positions / trained_positions);
  rope.stretched_positions = trained_positions * factor;
  const auto sharpening = [&](double by) { return factor <= 1 ? 1 : 0.1 * by * std::log(factor) + 1; };
  const double mscale = settings.get_double("mscale", 0);
  const double mscale_all = settings.get_double("mscale_all_dim", 0);
  const double derived =
      mscale != 0 && mscale_all != 0 ? sharpening(mscale) / sharpening(mscale_all) : sharpening(1);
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

model::RopeConfig read_rope(const Json& config, int head_dim, int64_t max_positions, double default_theta) {
  const Json settings = rope_settings(config);
  for (const Json& holder : {config, settings}) {
    if (holder.get_double("partial_rotary_factor", 1) != 1) {
      refuse("{} is not implemented; weft has no partial RoPE", holder["partial_rotary_factor"].where());
    }
  }
  for (const std::string& key : settings.keys()) {
    if (settings[key].is_object())
      refuse("{}: RoPE settings by layer type are not implemented", settings[key].where());
  }
  if (head_dim % 2 != 0) refuse("{} is {}; RoPE needs an even size", config["head_dim"].where(), head_dim);

  const double theta = rope_theta(config, default_theta);
  model::RopeConfig rope;
  for (int i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    rope.inverse_frequencies.push_back(1 / std::pow(static_cast<float>(theta), exponent));
  }
  const auto positions = static_cast<double>(max_positions);
  const char* trained_key = "original_max_position_embeddings";
  const double trained =
      positive_setting(config, trained_key, positive_setting(settings, trained_key, positions));
  if (const std::string type = rope_type(settings); type == "linear") {
    for (float& frequency : rope.inverse_frequencies)
      frequency /= static_cast<float>(positive_setting(settings, "factor"));
    rope.stretched_positions = trained * positive_setting(settings, "factor");
  } else if (type == "llama3") {
    scale_llama3(rope, settings, trained);
  } else if (type == "yarn") {
    scale_yarn(rope, settings, theta, trained, positions);
  } else if (type != "default") {
    refuse("{}: the RoPE type \"{}\" is not implemented; weft has default, linear, llama3 and yarn",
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
  if (type == "llama3")
    return {"rope_type", "rope_theta", "factor", trained, "low_freq_factor", "high_freq_factor"};
  if (type != "yarn") return {};
  return {"rope_type", "rope_theta", "factor", trained,          "attention_factor",
          "beta_fast", "beta_slow",  "mscale", "mscale_all_dim", "truncate"};
}

}  // namespace weft::hf
