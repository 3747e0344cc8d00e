#include "io/chat/loss_marks.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"

namespace weft {
namespace {

// True means that the message is scored.
constexpr std::array kWantedKeys{"weight",   "loss_weight",  "loss_scale",     "train",
                                 "training", "trainable",    "train_on",       "learn",
                                 "loss",     "compute_loss", "calculate_loss", "use_loss",
                                 "has_loss", "loss_mask",    "step_loss_mask", "label"};
// True means that it is not.
constexpr std::array kUnwantedKeys{"masked", "ignore",  "ignore_loss", "no_loss",
                                   "skip",   "exclude", "rejected"};
// These mark ranges of a message's characters.
constexpr std::array kRangeKeys{"train_detail", "training_detail", "train_details"};
constexpr std::array kTokenMasks{"assistant_masks", "assistant_mask", "assistant_tokens_mask",
                                 "completion_mask", "response_mask",  "action_mask",
                                 "loss_mask",       "loss_masks",     "label_mask",
                                 "labels_mask",     "loss_weights"};

template <size_t count>
bool is_among(std::string_view word, const std::array<const char*, count>& words) {
  return std::ranges::find(words, word) != words.end();
}

std::optional<bool> as_flag(const Json& value) {
  if (value.is_bool()) return value.as_bool();
  if (value.is_number() && (value.as_double() == 0 || value.as_double() == 1)) return value.as_double() == 1;
  if (!value.is_string()) return std::nullopt;
  const std::string word = value.as_string();
  if (is_among(word, std::array{"true", "True", "1", "yes", "good", "chosen"})) return true;
  if (is_among(word, std::array{"false", "False", "0", "no", "bad", "rejected"})) return false;
  return std::nullopt;
}

// Data sets use `mask` both ways round. A question is never scored, so its value shows which is meant.
bool mask_wants(const Json& message, const std::vector<Json>& neighbours) {
  for (const Json& other : neighbours) {
    const Json role = other[other.has("role") ? "role" : "from"];
    if ((role == Json("user") || role == Json("human")) && other.has("mask"))
      return read_flag(message["mask"]) != read_flag(other["mask"]);
  }
  refuse("{} could mean that the message is scored or that it is not; write \"weight\": 1 or 0 in its place",
         message["mask"].where());
}

}  // namespace

bool read_flag(const Json& value) {
  const std::optional<bool> flag = as_flag(value);
  if (!flag) refuse("{} is {:.40}; use 0 or 1", value.where(), value.dump());
  return *flag;
}

bool is_message_mark(const Json& message, std::string_view key) {
  // A label in other words is somebody's category.
  if (key == "label" && message[key].is_string()) return as_flag(message[key]).has_value();
  return key == "mask" || is_among(key, kWantedKeys) || is_among(key, kUnwantedKeys) ||
         is_among(key, kRangeKeys);
}

std::optional<bool> marked_as_wanted(const Json& message, const std::vector<Json>& neighbours) {
  std::optional<bool> wanted;
  for (const std::string& key : message.keys()) {
    if (!is_message_mark(message, key) || !message.has(key)) continue;
    if (is_among(key, kRangeKeys)) {
      if (message[key] == Json::array()) continue;
      refuse("{} marks parts of a message, but weft scores whole ones; give ready input_ids and labels",
             message[key].where());
    }
    const bool wants = key == "mask" ? mask_wants(message, neighbours)
                                     : read_flag(message[key]) != is_among(key, kUnwantedKeys);
    wanted = wanted.value_or(true) && wants;
  }
  return wanted;
}

bool is_token_mask(std::string_view key) { return is_among(key, kTokenMasks); }

}  // namespace weft
