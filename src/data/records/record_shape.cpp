#include "data/records/record_shape.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/records/exchanges.hpp"
#include "data/records/record_marks.hpp"
#include "io/records/record_remarks.hpp"
#include "text/chat/chat_encoder.hpp"

namespace weft::data {
namespace {

constexpr auto kSideKeys = std::to_array<std::string_view>(
    {"context", "history", "system", "system_prompt", "tools", "documents", "chat_template_kwargs", "labels",
     "attention_mask", "assistant_masks", "completion_mask", "loss_mask", "chosen", "rejected", "label",
     "weight"});
constexpr auto kMessageKeys = std::to_array<std::string_view>({"role", "content"});

bool makes_conversation(std::string_view key) {
  return is_among(key, kQuestionKeys) || is_among(key, kAnswerKeys) || is_among(key, kTurnListKeys);
}

bool is_weft_key(std::string_view key) {
  return key == "text" || makes_conversation(key) || is_among(key, kSideKeys) || is_among(key, kMessageKeys);
}

std::string list_keys(const Json& record) {
  constexpr size_t kMostKeys = 12;
  std::vector<std::string> keys = record.keys();
  if (keys.empty()) return "none";
  if (keys.size() > kMostKeys) keys.resize(kMostKeys);
  std::string list;
  for (const std::string& key : keys) list += fmt::format("{}\"{:.40}\"", list.empty() ? "" : ", ", key);
  return list;
}

Json with_message_keys(const Json& list, const RecordShape::Columns& columns) {
  Json messages = Json::array();
  for (Json message : list.items()) {
    for (const auto& [ours, theirs] : columns) {
      if (is_among(ours, kMessageKeys) && message.is_object() && message.has(theirs))
        move_key(message, theirs, ours);
    }
    messages.push(message);
  }
  return messages;
}

// What the user has named wins over the other keys that could play its part.
bool outranks(std::string_view key, std::string_view rival) {
  if (rival == "input") return false;
  if (is_among(rival, kTurnListKeys)) return makes_conversation(key);
  return (key != "input" && is_among(key, kQuestionKeys) && is_among(rival, kQuestionKeys)) ||
         (is_among(key, kAnswerKeys) && is_among(rival, kAnswerKeys));
}

// The name under which the chosen answers of a preference pair can be learnt.
const char* name_for_chosen(const Json& record) {
  const Json chosen = with_messages_parsed(record["chosen"]);
  if (chosen.size() > 1 && chosen.is_array()) return "messages";
  return first_key(record, kQuestionKeys).empty() ? "text" : "output";
}

}  // namespace

RecordShape::RecordShape(Columns columns, bool may_lack_columns) : may_lack_columns_(may_lack_columns) {
  for (auto& [first, second] : columns) {
    if (!is_weft_key(first) && !is_weft_key(second)) {
      refuse(
          "the columns have \"{:.40}\" = \"{:.40}\", but neither is a name of weft's; those are text, "
          "messages, instruction, input, output, prompt, completion, system, tools, input_ids, labels, role "
          "and content",
          first, second);
    }
    const bool in_order = is_weft_key(first);
    const std::string& ours = in_order ? first : second;
    if (!columns_.emplace(ours, in_order ? second : first).second) {
      refuse("two columns are to be read as \"{}\"; name one", ours);
    }
  }
  const auto asks_for_conversation = [](const auto& pair) { return makes_conversation(pair.first); };
  if (!may_lack_columns && columns_.contains("text") &&
      std::ranges::any_of(columns_, asks_for_conversation)) {
    refuse("the columns name both a text and a conversation; name one of them");
  }
}

RecordShape::Renamed RecordShape::renamed(const Json& record, std::vector<std::string>& remarks) const {
  Renamed result{record};
  const auto has = [&](const std::string& key) { return record.has(key) || record.has_null(key); };
  const auto set_aside = [&](const std::string& key) {
    if (result.record.has(key)) remarks.push_back(io::unused_key_remark(key));
    result.record.erase(key);
  };
  // All are taken out first, so that two names may be swapped.
  std::vector<std::pair<std::string, Json>> moved;
  for (const auto& [ours, theirs] : columns_) {
    if (is_among(ours, kMessageKeys)) continue;
    // Both of {question = "prompt"} are names of weft's, so the record tells which is meant.
    const bool reversed = !has(theirs) && has(ours) && ours != "text" && is_weft_key(theirs);
    if (has(theirs) || reversed) {
      moved.emplace_back(reversed ? theirs : ours, record[reversed ? ours : theirs]);
      result.record.erase(reversed ? ours : theirs);
    } else if (theirs == "none") {
      set_aside(ours);
    } else {
      remarks.push_back(fmt::format("the column \"{:.40}\" is missing", theirs));
      if (!may_lack_columns_ && ours != "input" && (ours == "text" || makes_conversation(ours)))
        result.lacking = theirs;
    }
  }
  for (const auto& [key, value] : moved) {
    for (const std::string& rival : result.record.keys()) {
      if (rival == key || outranks(key, rival)) set_aside(rival);
    }
    if (key == "text" || makes_conversation(key))
      result.asked = key == "text" ? Kind::text : Kind::conversation;
  }
  for (const auto& [key, value] : moved) result.record.set(key, value);
  if (result.kind() != Kind::unknown) return result;
  for (const std::string& key : result.record.keys()) {
    if (const std::string name = folded(key); is_weft_key(name) && !result.record.has(name))
      move_key(result.record, key, name);
  }
  return result;
}

RecordShape::Kind RecordShape::Renamed::kind() const {
  if (!lacking.empty()) return Kind::unknown;
  if (asked == Kind::text) return Kind::text;
  if (text::is_conversation(record)) return Kind::conversation;
  // Alpaca often comes with a text too, which the first release read.
  if (record.has("text") && asked != Kind::conversation) return Kind::text;
  if (record.has("conversation") || has_exchange(record)) return Kind::conversation;
  return record.has_null("text") && asked != Kind::conversation ? Kind::text : Kind::unknown;
}

RecordShape::Kind RecordShape::kind_of(const Json& record) const {
  std::vector<std::string> remarks;
  return renamed(record, remarks).kind();
}

void RecordShape::refuse_kind(const Json& original, const Renamed& shaped, Kind wanted) {
  const std::string keys = list_keys(original);
  if (!shaped.lacking.empty()) refuse("the record has no \"{:.40}\" (its keys: {})", shaped.lacking, keys);
  if (const Kind kind = shaped.kind(); kind != Kind::unknown && kind != wanted) {
    refuse("this is {}, but the input began with {}; text and conversations need token files of their own",
           kind == Kind::text ? "text" : "a conversation", kind == Kind::text ? "conversations" : "text");
  }
  const Json& record = shaped.record;
  for (const std::string& key : record.keys()) {
    if (makes_conversation(key) && key != "input" && record.has_null(key))
      refuse("\"{}\" is null; give it a value, or remove the record", key);
  }
  if (record.has("chosen") && record.has("rejected")) {
    refuse(
        "this is a preference pair (its keys: {}), which weft train reads with train.objective = \"dpo\"; to "
        "learn the chosen answers, set data.columns or "
        "--columns to {}=chosen",
        keys, name_for_chosen(record));
  }
  refuse(
      "the record has no \"text\", \"messages\", or question and answer (its keys: {}); name its keys with "
      "data.columns or --columns, as in instruction=KEY,output=KEY or text=KEY (which is --field KEY)",
      keys);
}

Json RecordShape::as_text(const Json& record, std::vector<std::string>& remarks) const {
  if (columns_.empty() && record.size() == 1 && record.has("text")) return record;
  const Renamed shaped = renamed(record, remarks);
  if (shaped.record.has_null("text")) {
    refuse("\"{}\" is null; give it a string, or remove the record",
           columns_.contains("text") ? columns_.at("text") : "text");
  }
  if (!shaped.lacking.empty() || !shaped.record.has("text")) refuse_kind(record, shaped, Kind::text);
  if (shaped.asked == Kind::unknown && has_exchange(shaped.record)) {
    remarks.push_back(fmt::format(
        "\"text\" is learnt whole; to learn the answers alone, set data.columns or --columns to {0}={0}",
        first_key(shaped.record, kAnswerKeys)));
  }
  return shaped.record;
}

Json RecordShape::as_conversation(const Json& record, std::vector<std::string>& remarks) const {
  const Renamed shaped = renamed(record, remarks);
  if (!shaped.lacking.empty() ||
      (first_key(shaped.record, kTurnListKeys).empty() && !has_exchange(shaped.record))) {
    refuse_kind(record, shaped, Kind::conversation);
  }
  Json conversation = to_conversation(shaped.record, remarks);
  if (!columns_.contains("role") && !columns_.contains("content")) return conversation;
  for (const char* key : {"messages", "conversations", "prompt", "completion"}) {
    if (conversation[key].is_array()) conversation.set(key, with_message_keys(conversation[key], columns_));
  }
  return conversation;
}

bool RecordShape::text_needs(const std::string& key) const {
  if (is_mark_key(key) || (folded(key) == "text" && (may_lack_columns_ || !columns_.contains("text"))))
    return true;
  return std::ranges::any_of(columns_, [&](const auto& pair) { return pair.second == key; });
}

}  // namespace weft::data
