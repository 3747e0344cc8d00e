#include "text/chat/loss_marks.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::text {
namespace {

// True means that the message is trained on.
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

// Data sets use `mask` both ways round. A question is never trained on, so its value shows which is meant.
std::optional<bool> mask_of_questions(const std::vector<Json>& messages) {
  for (const Json& message : messages) {
    if (!message.is_object()) continue;
    const Json role = message[message.has("role") ? "role" : "from"];
    if ((role == Json("user") || role == Json("human")) && message.has("mask"))
      return as_flag(message["mask"]);
  }
  return std::nullopt;
}

bool switches_something_off(const Json& mask) {
  return mask.is_array() &&
         std::ranges::any_of(mask.items(), [](const Json& entry) { return as_flag(entry) == false; });
}

[[noreturn]] void refuse_partial_mark(const Json& mark) {
  refuse("{} marks parts of a message, but weft scores whole messages; give ready input_ids and labels",
         mark.where());
}

void check_answer_marks(const Json& answer, const std::vector<Json>& messages) {
  for (const std::string& key : answer.keys()) {
    const Json value = answer[key];
    if ((is_among(key, kRangeKeys) && value.size() > 0) ||
        ((is_token_mask(key) || key == "mask") && switches_something_off(value)))
      refuse_partial_mark(value);
    if (key == "mask" && as_flag(value).has_value() && !mask_of_questions(messages).has_value()) {
      refuse(
          "{} could mean that the message is trained on or that it is not; write \"weight\": 1 or 0 in its "
          "place",
          value.where());
    }
    if (key != "content" || !value.is_array()) continue;
    for (const Json& part : value.items()) {
      for (const std::string& name : part.is_object() ? part.keys() : std::vector<std::string>()) {
        if (read_mark(part, name, messages) == false) refuse_partial_mark(part[name]);
      }
    }
  }
}

void check_token_mask(const Json& mask, const Json& ids) {
  if (!switches_something_off(mask)) return;
  if (ids.is_null()) {
    refuse(
        "{} marks tokens, but the record has no input_ids; give those too, or mark its messages with "
        "\"weight\": 0",
        mask.where());
  }
  if (mask.size() != ids.size())
    refuse("{} has {} entries, but input_ids has {}", mask.where(), mask.size(), ids.size());
  for (const Json& entry : mask.items()) {
    if (!as_flag(entry).has_value()) refuse("{} is {:.40}; use 0 or 1", entry.where(), entry.dump());
  }
}

}  // namespace

void refuse_marks_that_cannot_be_obeyed(const Json& record) {
  for (const std::string& key : record.keys()) {
    if (is_token_mask(key)) check_token_mask(record[key], record["input_ids"]);
    if ((key != "messages" && key != "conversations" && key != "completion") || !record[key].is_array() ||
        record.has("input_ids"))
      continue;
    const std::vector<Json> messages = record[key].items();
    for (const Json& message : messages) {
      if (!message.is_object() || (message.size() <= 2 && !message["content"].is_array())) continue;
      const Json role = message[message.has("role") ? "role" : "from"];
      if (role != Json("user") && role != Json("human") && role != Json("system"))
        check_answer_marks(message, messages);
    }
  }
}

std::optional<bool> as_flag(const Json& value) {
  if (value.is_bool()) return value.as_bool();
  if (value.is_number() && (value.as_double() == 0 || value.as_double() == 1)) return value.as_double() == 1;
  if (!value.is_string()) return std::nullopt;
  const std::string word = value.as_string();
  if (is_among(word, {"true", "True", "1", "yes", "good", "chosen"})) return true;
  if (is_among(word, {"false", "False", "0", "no", "bad", "rejected"})) return false;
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

}  // namespace weft::text
