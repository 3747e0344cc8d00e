#include "io/chat/loss_marks.hpp"

#include <algorithm>
#include <array>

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
constexpr std::array kTokenMasks{"assistant_masks", "assistant_mask", "assistant_tokens_mask",
                                 "completion_mask", "response_mask",  "action_mask",
                                 "loss_mask",       "loss_masks",     "label_mask",
                                 "labels_mask",     "loss_weights"};

template <size_t count>
bool is_among(std::string_view word, const std::array<const char*, count>& words) {
  return std::ranges::find(words, word) != words.end();
}

// Data sets use `mask` both ways round. A question is never scored, so its value shows which is meant.
std::optional<bool> mask_of_questions(const std::vector<Json>& messages) {
  for (const Json& message : messages) {
    if (!message.is_object()) continue;
    const Json role = message[message.has("role") ? "role" : "from"];
    if ((role == Json("user") || role == Json("human")) && message.has("mask"))
      return as_flag(message["mask"]);
  }
  return std::nullopt;
}

}  // namespace

std::optional<bool> as_flag(const Json& value) {
  if (value.is_bool()) return value.as_bool();
  if (value.is_number() && (value.as_double() == 0 || value.as_double() == 1)) return value.as_double() == 1;
  if (!value.is_string()) return std::nullopt;
  const std::string word = value.as_string();
  if (is_among(word, std::array{"true", "True", "1", "yes", "good", "chosen"})) return true;
  if (is_among(word, std::array{"false", "False", "0", "no", "bad", "rejected"})) return false;
  return std::nullopt;
}

std::optional<bool> read_mark(const Json& message, std::string_view key,
                              const std::vector<Json>& neighbours) {
  if (key != "mask" && !is_among(key, kWantedKeys) && !is_among(key, kUnwantedKeys)) return std::nullopt;
  const std::optional<bool> flag = as_flag(message[key]);
  if (!flag) return std::nullopt;
  const std::optional<bool> unwanted =
      key == "mask" ? mask_of_questions(neighbours) : is_among(key, kUnwantedKeys);
  return unwanted ? std::optional(*flag != *unwanted) : std::nullopt;
}

bool is_token_mask(std::string_view key) { return is_among(key, kTokenMasks); }

}  // namespace weft
