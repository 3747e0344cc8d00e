#include "hf/config_override.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"
#include "hf/rope_config.hpp"

namespace weft::hf {
namespace {

constexpr const char* kTrainedPositions = "original_max_position_embeddings";

void check_known(const std::string& prefix, const std::string& key, const std::vector<std::string>& known,
                 std::string_view holder) {
  if (std::find(known.begin(), known.end(), key) != known.end()) return;
  if (known.empty()) refuse("{}{} is not a setting of {}", prefix, key.substr(0, 80), holder);
  const std::set<std::string> sorted(known.begin(), known.end());
  const std::string close = nearest(key, known);
  refuse("{}{:.80} is not a setting of {}; {}", prefix, key, holder,
         close.empty() ? "use " + list_choices({sorted.begin(), sorted.end()})
                       : "did you mean " + prefix + close + "?");
}

// `transformers` checks the types of numbers, while a run file need not tell 2 from 2.0.
Json typed_like(const Json& old, const Json& value) {
  if (!old.is_number() || !value.is_number() || old.is_int() == value.is_int()) return value;
  const double number = value.as_double();
  if (!old.is_int()) return number;
  const bool is_whole = std::abs(number) < 1e15 && number == std::floor(number);
  return is_whole ? Json(value.as_int()) : value;
}

// Below the top, only what the config already holds can be set.
void set_dotted(Json& holder, const std::string& prefix, const std::string& key, const Json& value) {
  const size_t dot = key.find('.');
  const std::string first = key.substr(0, dot);
  if (!prefix.empty())
    check_known(prefix, first, holder.is_object() ? holder.keys() : std::vector<std::string>(),
                "this config");
  if (dot == std::string::npos) {
    holder.set(first, typed_like(holder[first], value));
    return;
  }
  Json inner = holder[first];
  set_dotted(inner, prefix + first + ".", key.substr(dot + 1), value);
  holder.set(first, inner);
}

// The overrides of RoPE settings, whatever their spelling.
class RopeOverride {
 public:
  // False if the key is about something else.
  bool take(const std::string& key, const Json& value) {
    const size_t dot = key.find('.');
    const std::string first = key.substr(0, dot);
    if (key != "rope_theta" && first != "rope_scaling" && first != "rope_parameters") return false;
    if (key == "rope_theta") {
      theta_ = value;
    } else if (dot != std::string::npos) {
      add(first, key.substr(dot + 1), value);
    } else {
      if (!value.is_null() && !value.is_object()) refuse("{} is {}; it must be a table", key, value.dump());
      replaces_ = true;
      for (const std::string& name : value.keys()) add(first, name, value[name]);
    }
    given_ = true;
    return true;
  }

  void apply(Json& config, double default_theta) const {
    if (!given_) return;
    const Json old = with_both_rope_spellings(config, default_theta)["rope_parameters"];
    const std::string old_type = old.get_string("rope_type");
    const std::string type = values_.get_string("rope_type", replaces_ ? "default" : old_type);
    // One type's numbers mean nothing to another.
    Json rope = replaces_ || type != old_type ? Json::object().set("rope_theta", old["rope_theta"]) : old;
    rope.set("rope_type", type);
    if (constexpr const char* kShare = "partial_rotary_factor"; old.has(kShare))
      rope.set(kShare, old[kShare]);
    const std::vector<std::string> known = rope_keys(type);
    for (const std::string& key : values_.keys()) {
      if (!known.empty()) check_known(spelling_ + ".", key, known, fmt::format("the rope_type \"{}\"", type));
      rope.set(key, typed_like(key == kTrainedPositions ? Json(1) : Json(1.0), values_[key]));
    }
    if (!theta_.is_null()) rope.set("rope_theta", theta_);
    if (values_.has(kTrainedPositions)) config.erase(kTrainedPositions);  // At the top it would win.
    config.erase("rope_scaling").set("rope_parameters", rope);
    config = with_both_rope_spellings(config, default_theta);
  }

 private:
  void add(const std::string& spelling, const std::string& key, const Json& value) {
    spelling_ = spelling;
    values_.set(key == "type" ? "rope_type" : key, value);
  }

  bool given_ = false;
  bool replaces_ = false;  // A whole table was given, rather than keys of it.
  std::string spelling_;
  Json theta_;
  Json values_ = Json::object();
};

Json with_values(Json config, const Architecture& architecture, const ConfigOverrides& values) {
  const std::string holder = fmt::format("a {} model", architecture.decoder.family);
  std::vector<std::string> known = config.keys();
  known.insert(known.begin(), architecture.keys.begin(), architecture.keys.end());
  const bool has_rope = architecture.default_rope_theta > 0;
  RopeOverride rope;
  for (const auto& [key, text] : values) {
    check_known("", key.substr(0, key.find('.')), known, holder);
    const Json value = Json::parse(text, key);
    if (!has_rope || !rope.take(key, value)) set_dotted(config, "", key, value);
  }
  rope.apply(config, architecture.default_rope_theta);
  return config;
}

// A key of a wrapped config means its text model's, unless it counts only at the top.
Json with_wrapped_values(Json config, const Architecture& architecture, const ConfigOverrides& values) {
  const std::string inner = std::string(kTextConfig) + ".";
  ConfigOverrides of_text;
  for (const auto& [key, text] : values) {
    const std::string own = key.substr(key.starts_with(inner) ? inner.size() : 0);
    if (own == "tie_word_embeddings" || own == "eos_token_id") config.set(own, Json::parse(text, key));
    of_text[own] = text;
  }
  return config.set(kTextConfig, with_values(config.has(kTextConfig) ? config[kTextConfig] : Json::object(),
                                             architecture, of_text));
}

}  // namespace

Json overridden_config(const Json& config, const ConfigOverrides& values) {
  if (values.empty()) return config;
  const Architecture before = read_architecture(config);
  try {
    const Json changed =
        (before.decoder.names.is_wrapped ? with_wrapped_values : with_values)(config, before, values);
    // Read anew, so that a refusal does not blame the model's own file.
    Json result = Json::parse(changed.dump(), "the new config");
    const std::string after = read_architecture(result).shape;
    if (after == before.shape) return result;
    refuse(
        "these values change the model's shape; leave them out, or start afresh from an edited "
        "model.config.\n  without them: {}\n  with them:    {}",
        before.shape, after);
  } catch (const InputError& error) {
    std::string keys;
    for (const auto& entry : values)
      keys += fmt::format("{}{}", keys.empty() ? "" : ", ", entry.first.substr(0, 80));
    refuse("model.override ({}): {}", keys, error.what());
  }
}

}  // namespace weft::hf
