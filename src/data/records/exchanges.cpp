#include "data/records/exchanges.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/chat/message.hpp"

namespace weft::data {
namespace {

bool is_empty_cell(const Json& value) { return value.is_null() || value == Json(""); }

bool is_message(const Json& value) {
  return value.is_object() && ((value.has("role") && (value.has("content") || value.has("tool_calls"))) ||
                               (value.has("from") && value.has("value")));
}

[[noreturn]] void refuse_python(const Json& cell) {
  refuse("{} holds Python's notation, not JSON; write it with json.dumps", cell.where());
}

// A CSV file, and many a table, holds lists as JSON in a string.
void parse_cell(Json& record, std::string_view key) {
  const Json cell = record[key];
  if (!cell.is_string()) return;
  const std::string text = cell.as_string();
  if (text.starts_with("[{'") || text.starts_with("{'")) refuse_python(cell);
  const size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string::npos) {
    record.erase(key);
  } else if (text[start] == '[' || text[start] == '{') {
    record.set(key, Json::parse(text, cell.where()));
  }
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

// A spreadsheet or pandas makes a number of an answer such as 42.
std::string cell_text(const Json& cell) {
  return cell.is_number() || cell.is_bool() ? cell.dump() : cell.as_string();
}

// The list of messages that a question or an answer is, if it is no plain text.
Json as_turns(const Json& cell) {
  if (is_message(cell)) return Json::array().push(cell);
  return cell.is_object() ? transposed(cell) : with_messages_parsed(cell);
}

// Alpaca's and Dolly's question, after the earlier exchanges.
Json take_question(Json& record, const Json& question, std::vector<std::string>& remarks) {
  parse_cell(record, "history");
  Json messages = Json::array();
  for (const Json& exchange : record["history"].items()) {
    const std::vector<Json> pair = exchange.items();
    if (pair.size() != 2) refuse("{} must be a question and its answer", exchange.where());
    messages.push(text::message_of("user", cell_text(pair[0])))
        .push(text::message_of("assistant", cell_text(pair[1])));
  }
  std::string text = cell_text(question);
  for (const char* key : {"input", "context"}) {
    if (!is_empty_cell(record[key])) text += (text.empty() ? "" : "\n\n") + cell_text(record[key]);
  }
  if (text.empty()) remarks.emplace_back("the question is empty");
  record.erase("history").erase("input").erase("context");
  return messages.push(text::message_of("user", std::move(text)));
}

void turn_exchange_into_messages(Json& record, std::vector<std::string>& remarks) {
  const bool is_completion = record.has("prompt") && record.has("completion");
  const std::string_view question_key = is_completion ? "prompt" : first_key(record, kQuestionKeys);
  const std::string_view answer_key = is_completion ? "completion" : first_key(record, kAnswerKeys);
  const Json question = as_turns(record[question_key]), answer = as_turns(record[answer_key]);
  if (is_completion && !question.is_array() && !answer.is_array()) {
    record.set("prompt", cell_text(question)).set("completion", cell_text(answer));
    return;
  }
  record.erase(question_key).erase(answer_key);
  const Json answers =
      answer.is_array() ? answer : Json::array().push(text::message_of("assistant", cell_text(answer)));
  if (question.is_array()) {
    record.set("prompt", question).set("completion", answers);
    return;
  }
  Json messages = take_question(record, question, remarks);
  for (const Json& message : answers.items()) {
    if (!message.is_object()) refuse("{} is a list, but not of messages; name one answer", answer.where());
    messages.push(message);
  }
  record.set("messages", messages);
}

}  // namespace

std::string_view first_key(const Json& record, KeyList keys) {
  auto key = std::ranges::find_if(keys, [&](std::string_view one) { return !is_empty_cell(record[one]); });
  if (key == keys.end())
    key = std::ranges::find_if(keys, [&](std::string_view one) { return record.has(one); });
  return key == keys.end() ? "" : *key;
}

bool has_exchange(const Json& record) {
  return !first_key(record, kQuestionKeys).empty() && !first_key(record, kAnswerKeys).empty();
}

void move_key(Json& object, std::string_view from, std::string_view to) {
  const Json value = object[from];
  object.erase(from).set(to, value);
}

Json with_messages_parsed(const Json& cell) {
  if (!cell.is_string()) return cell;
  const std::string text = cell.as_string();
  if (!text.starts_with('[')) return cell;
  const auto has = [&](const char* part) { return contains(text, part); };
  if (text.starts_with("[{'") &&
      ((has("'role': '") && has("'content': ")) || (has("'from': '") && has("'value': "))))
    refuse_python(cell);
  try {
    Json list = Json::parse(text, cell.where());
    if (list.size() > 0 && std::ranges::all_of(list.items(), is_message)) return list;
  } catch (const InputError&) {
    return cell;  // A text may begin with a bracket.
  }
  return cell;
}

Json to_conversation(Json record, std::vector<std::string>& remarks) {
  if (record.has("system_prompt") && is_empty_cell(record["system"]))
    move_key(record, "system_prompt", "system");
  for (const char* key : {"system", "tools", "documents", "input_ids", "messages", "conversations"}) {
    if (record[key] == Json("")) record.erase(key);
  }
  parse_cell(record, "chat_template_kwargs");
  for (const char* key : {"chosen", "rejected"}) {
    if (record.has(key)) record.set(key, with_messages_parsed(record[key]));
  }
  std::string_view turns = first_key(record, kTurnListKeys);
  if (turns == "conversation" && has_exchange(record) && !with_messages_parsed(record[turns]).is_array())
    turns = "";
  if (turns.empty()) {
    if (!has_exchange(record)) refuse("the conversation is empty");
    turn_exchange_into_messages(record, remarks);
  } else if (turns == "input_ids") {
    for (const char* key :
         {"input_ids", "labels", "attention_mask", "assistant_masks", "completion_mask", "loss_mask"})
      parse_cell(record, key);
  } else {
    parse_cell(record, turns);
    if (record[turns].is_object()) record.set(turns, transposed(record[turns]));
    if (turns == "conversation") move_key(record, turns, "messages");
  }
  return record;
}

}  // namespace weft::data
