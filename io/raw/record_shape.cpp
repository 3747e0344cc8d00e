#include "io/raw/record_shape.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "io/chat/chat_encoder.hpp"
#include "io/raw/record_marks.hpp"
#include "io/raw/remarks.hpp"

namespace weft {
namespace {

using KeyList = std::span<const std::string_view>;

// Where a record has several, the first counts.
constexpr auto kQuestionKeys =
    std::to_array<std::string_view>({"instruction", "question", "prompt", "query", "problem", "input"});
constexpr auto kAnswerKeys =
    std::to_array<std::string_view>({"output", "response", "solution", "answer", "completion"});
constexpr auto kTurnListKeys =
    std::to_array<std::string_view>({"messages", "conversations", "conversation", "input_ids"});
constexpr auto kSideKeys = std::to_array<std::string_view>(
    {"context", "history", "system", "system_prompt", "tools", "documents", "chat_template_kwargs", "labels",
     "attention_mask", "assistant_masks", "completion_mask", "loss_mask", "chosen", "rejected", "label",
     "weight"});
constexpr auto kMessageKeys = std::to_array<std::string_view>({"role", "content"});
// A CSV file, and many a table, holds these as JSON in a string.
constexpr auto kStructuredKeys = std::to_array<std::string_view>(
    {"messages", "conversations", "conversation", "history", "chat_template_kwargs", "input_ids", "labels",
     "attention_mask", "assistant_masks", "completion_mask", "loss_mask"});

bool is_among(std::string_view key, KeyList keys) { return std::ranges::count(keys, key) > 0; }

bool makes_conversation(std::string_view key) {
  return is_among(key, kQuestionKeys) || is_among(key, kAnswerKeys) || is_among(key, kTurnListKeys);
}

bool is_weft_key(std::string_view key) {
  return key == "text" || makes_conversation(key) || is_among(key, kSideKeys) || is_among(key, kMessageKeys);
}

bool is_empty_cell(const Json& value) { return value.is_null() || value == Json(""); }

// Empty if the record has none. An empty cell gives way to a full one.
std::string_view first_key(const Json& record, KeyList keys) {
  auto key = std::ranges::find_if(keys, [&](std::string_view one) { return !is_empty_cell(record[one]); });
  if (key == keys.end())
    key = std::ranges::find_if(keys, [&](std::string_view one) { return record.has(one); });
  return key == keys.end() ? "" : *key;
}

bool has_pair(const Json& record) {
  return !first_key(record, kQuestionKeys).empty() && !first_key(record, kAnswerKeys).empty();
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

void move_key(Json& object, std::string_view from, std::string_view to) {
  const Json value = object[from];
  object.erase(from).set(to, value);
}

void parse_structured_cells(Json& record) {
  for (const std::string_view key : kStructuredKeys) {
    const Json cell = record[key];
    if (!cell.is_string()) continue;
    const std::string text = cell.as_string();
    if (text.starts_with("[{'") || text.starts_with("{'")) {
      refuse("{} holds Python's notation, not JSON; write it with json.dumps", cell.where());
    }
    const size_t start = text.find_first_not_of(" \t\r\n");
    if (start == std::string::npos) {
      record.erase(key);
    } else if (text[start] == '[' || text[start] == '{') {
      record.set(key, Json::parse(text, cell.where()));
    }
  }
  // Under these keys a string is text as a rule, and may well be JSON.
  const auto holds_messages = [&](const char* key) {
    return record[key].is_string() && record.get_string(key).starts_with("[{\"") &&
           record.get_string(key).find("\"role\"") != std::string::npos;
  };
  if (!holds_messages("prompt") || !holds_messages("completion")) return;
  for (const char* key : {"prompt", "completion"})
    record.set(key, Json::parse(record.get_string(key), record[key].where()));
}

// The Sequence type of `datasets` stores a list of messages as a list for each key.
Json transposed(const Json& lists) {
  std::vector<Json> messages;
  for (const std::string& key : lists.keys()) {
    if (!lists[key].is_array()) return lists;
    const std::vector<Json> values = lists[key].items();
    if (!messages.empty() && values.size() != messages.size()) return lists;
    messages.resize(values.size());
    for (size_t at = 0; at < values.size(); ++at) messages[at].set(key, values[at]);
  }
  return Json::array_of(messages);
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

// A spreadsheet or pandas makes a number of an answer such as 42.
std::string cell_text(const Json& cell) { return cell.is_number() ? cell.dump() : cell.as_string(); }

Json message_of(const char* role, std::string content) {
  return Json::object().set("role", role).set("content", std::move(content));
}

// Alpaca, Dolly, and any question with its answer.
void turn_pair_into_messages(Json& record, std::vector<std::string>& remarks) {
  const std::string_view question_key = first_key(record, kQuestionKeys),
                         answer_key = first_key(record, kAnswerKeys);
  const Json question = record[question_key], answer = record[answer_key];
  record.erase(question_key).erase(answer_key);
  if (answer == Json("")) remarks.emplace_back("the answer is empty, and that is learnt");
  const Json answers = answer.is_array() && question.is_array()
                           ? answer
                           : Json::array().push(message_of("assistant", cell_text(answer)));
  if (question.is_array()) {
    record.set("prompt", question).set("completion", answers);
    return;
  }

  Json messages = Json::array();
  for (const Json& exchange : record["history"].items()) {
    const std::vector<Json> pair = exchange.items();
    if (pair.size() != 2) refuse("{} must be a question and its answer", exchange.where());
    messages.push(message_of("user", cell_text(pair[0]))).push(message_of("assistant", cell_text(pair[1])));
  }
  std::string text = cell_text(question);
  for (const char* key : {"input", "context"}) {
    if (!is_empty_cell(record[key])) text += (text.empty() ? "" : "\n\n") + cell_text(record[key]);
  }
  if (text.empty()) remarks.emplace_back("the question is empty");
  messages.push(message_of("user", std::move(text))).push(answers.items()[0]);
  record.erase("history").erase("input").erase("context").set("messages", messages);
}

}  // namespace

std::string folded(std::string_view name) {
  name.remove_prefix(std::min(name.size(), name.find_first_not_of(' ')));
  std::string result(name.substr(0, name.find_last_not_of(' ') + 1));
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

RecordShape::RecordShape(Columns columns) {
  for (auto& [first, second] : columns) {
    if (!is_weft_key(first) && !is_weft_key(second)) {
      refuse(
          "the columns have \"{:.40}\" = \"{:.40}\", but neither is a name of weft's; those are text, "
          "messages, "
          "instruction, input, output, prompt, completion, system, tools, input_ids, labels, role and "
          "content",
          first, second);
    }
    const bool in_order = is_weft_key(first);
    const std::string& ours = in_order ? first : second;
    if (!columns_.emplace(ours, in_order ? second : first).second) {
      refuse("two columns are to be read as \"{}\"; name one", ours);
    }
    if (makes_conversation(ours)) named_kind_ = Kind::conversation;
  }
  if (!columns_.contains("text")) return;
  if (named_kind_ == Kind::conversation)
    refuse("the columns name both a text and a conversation; name one of them");
  named_kind_ = Kind::text;
}

Json RecordShape::renamed(Json record, std::vector<std::string>& remarks) const {
  // All are taken out first, so that two names may be swapped.
  std::vector<std::pair<std::string_view, Json>> moved;
  const Json original = record;
  for (const auto& [ours, theirs] : columns_) {
    if (is_among(ours, kMessageKeys)) continue;
    const auto has = [&](const std::string& key) { return original.has(key) || original.has_null(key); };
    // Both of {question = "prompt"} are names of weft's, so the record tells which is meant.
    const bool reversed = !has(theirs) && has(ours) && ours != "text" && is_weft_key(theirs);
    if (!has(theirs) && !reversed) {
      remarks.push_back(fmt::format("the column \"{:.40}\" is missing", theirs));
      if (ours == "text") record.erase(ours);
      continue;
    }
    moved.emplace_back(reversed ? theirs : ours, original[reversed ? ours : theirs]);
    record.erase(reversed ? ours : theirs);
  }
  for (const auto& [key, value] : moved) {
    if (record.has(key)) remarks.push_back(unused_key_remark(std::string(key)));
    record.set(key, value);
    // What the user has named wins over the other keys that could play its part.
    for (const KeyList rivals : {KeyList(kQuestionKeys).first(kQuestionKeys.size() - 1), KeyList(kAnswerKeys),
                                 KeyList(kTurnListKeys)}) {
      for (const std::string_view rival : rivals) {
        const bool outranked =
            is_among(key, rivals) || (is_among(rival, kTurnListKeys) && makes_conversation(key));
        if (!outranked || !record.has(rival) ||
            std::ranges::count(moved, rival, &decltype(moved)::value_type::first) > 0)
          continue;
        remarks.push_back(unused_key_remark(std::string(rival)));
        record.erase(rival);
      }
    }
  }
  if (kind_of_renamed(record) != Kind::unknown) return record;
  for (const std::string& key : record.keys()) {
    const std::string name = folded(key);
    if (is_weft_key(name) && !record.has(name) && !(name == "text" && named_kind_ == Kind::text))
      move_key(record, key, name);
  }
  return record;
}

RecordShape::Kind RecordShape::kind_of_renamed(const Json& record) const {
  const bool has_text = record.has("text") || record.has_null("text");
  if (named_kind_ == Kind::text) return has_text ? Kind::text : Kind::unknown;
  if (is_conversation(record)) return Kind::conversation;
  // Alpaca often comes with a text too, which earlier releases read.
  if (record.has("text") && named_kind_ != Kind::conversation) return Kind::text;
  if (record.has("conversation") || has_pair(record)) return Kind::conversation;
  return has_text && named_kind_ != Kind::conversation ? Kind::text : Kind::unknown;
}

RecordShape::Kind RecordShape::kind_of(const Json& record) const {
  std::vector<std::string> remarks;
  return kind_of_renamed(renamed(record, remarks));
}

void RecordShape::refuse_kind(const Json& record, Kind wanted) const {
  if (const Kind kind = kind_of(record); kind != Kind::unknown && kind != wanted) {
    refuse("this is {}, but the input began with {}; text and conversations need token files of their own",
           kind == Kind::text ? "text" : "a conversation", kind == Kind::text ? "conversations" : "text");
  }
  for (const auto& [ours, theirs] : columns_) {
    if ((ours == "text" || makes_conversation(ours)) && !record.has(theirs) && !record.has(ours)) {
      refuse("the record has no \"{:.40}\" (its keys: {})", theirs, list_keys(record));
    }
  }
  for (const std::string& key : record.keys()) {
    if (makes_conversation(key) && key != "input" && record.has_null(key))
      refuse("\"{}\" is null; give it a value, or remove the record", key);
  }
  if (record.has("chosen") && record.has("rejected")) {
    refuse(
        "this is a preference pair (its keys: {}); to learn the chosen answers, set data.columns or "
        "--columns to "
        "{}=chosen",
        list_keys(record),
        record["chosen"].is_string()  ? "output"
        : record["prompt"].is_array() ? "completion"
                                      : "messages");
  }
  refuse(
      "the record has no \"text\", \"messages\", or question and answer (its keys: {}); name its keys with "
      "data.columns or --columns, as in instruction=KEY,output=KEY or text=KEY (which is --field KEY)",
      list_keys(record));
}

Json RecordShape::as_text(const Json& record, std::vector<std::string>& remarks) const {
  if (columns_.empty() && record.size() == 1 && record.has("text")) return record;
  Json shaped = renamed(record, remarks);
  if (shaped.has_null("text")) {
    refuse("\"{}\" is null; give it a string, or remove the record",
           named_kind_ == Kind::text ? columns_.at("text") : "text");
  }
  if (!shaped.has("text")) refuse_kind(record, Kind::text);
  if (named_kind_ == Kind::unknown && has_pair(shaped)) {
    remarks.push_back(fmt::format(
        "\"text\" is learnt whole; to learn the answers alone, set data.columns or --columns to {0}={0}",
        first_key(shaped, kAnswerKeys)));
  }
  return shaped;
}

Json RecordShape::as_conversation(const Json& record, std::vector<std::string>& remarks) const {
  Json shaped = renamed(record, remarks);
  parse_structured_cells(shaped);
  if (shaped.has("system_prompt") && is_empty_cell(shaped["system"]))
    move_key(shaped, "system_prompt", "system");
  for (const char* key : {"system", "tools", "documents"}) {
    if (is_empty_cell(shaped[key])) shaped.erase(key);
  }
  if (!is_conversation(shaped)) {
    if (shaped.has("conversation")) {
      move_key(shaped, "conversation", "messages");
    } else if (has_pair(shaped)) {
      turn_pair_into_messages(shaped, remarks);
    } else {
      refuse_kind(record, Kind::conversation);
    }
  } else if (shaped["prompt"].is_array() && shaped["completion"].is_string()) {
    shaped.set("completion", Json::array().push(message_of("assistant", shaped.get_string("completion"))));
  }
  const bool names_message_keys = columns_.contains("role") || columns_.contains("content");
  for (const char* key : {"messages", "conversations", "prompt", "completion"}) {
    if (shaped[key].is_object()) shaped.set(key, transposed(shaped[key]));
    if (names_message_keys && shaped[key].is_array())
      shaped.set(key, with_message_keys(shaped[key], columns_));
  }
  return shaped;
}

bool RecordShape::text_needs(const std::string& key) const {
  if (is_mark_key(key) || (named_kind_ != Kind::text && folded(key) == "text")) return true;
  return std::ranges::any_of(columns_, [&](const auto& pair) { return pair.second == key; });
}

}  // namespace weft
