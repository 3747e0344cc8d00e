#include "io/chat/conversation.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "io/chat/loss_marks.hpp"
#include "io/chat/message.hpp"

namespace weft {
namespace {

Json lone_message(const char* role, const Json& content) {
  return Json::array().push(Json::object().set("role", role).set("content", content));
}

// Puts the record's `system` first, unless the conversation begins with its own.
void add_system(const Json& record, const Json& first_list, Conversation& conversation,
                RecordRemarks& remarks) {
  const std::string system = system_text(record);
  if (system.empty() || first_list.size() == 0) return;
  const jinja::Dict first = read_message(first_list.items()[0], false, remarks);
  if (role_of(first) != "system")
    return conversation.add_messages(lone_message("system", system), false, remarks);
  const jinja::Value* own = first.find("content");
  if (own == nullptr || *own != jinja::Value(system))
    add_remark(remarks, "the key \"system\" is not used, since their messages begin with a system message");
}

// A list, or the JSON text of a list or of its one member.
std::vector<Json> listed_items(const Json& value) {
  if (!value.is_string()) return value.items();
  if (value.as_string().empty()) return {};
  const Json parsed = Json::parse(value.as_string(), value.where());
  return parsed.is_object() ? std::vector{parsed} : parsed.items();
}

// ShareGPT's `tools` and OpenAI's old `functions` lack the wrapper in which a server gives tools to a
// template.
void add_tools(const Json& record, Conversation& conversation) {
  Json tools = Json::array();
  for (const std::string_view key : {"tools", "functions"}) {
    for (const Json& given : listed_items(record[key])) {
      const bool is_text = given.is_string() && given.as_string().starts_with('{');
      const Json tool = is_text ? Json::parse(given.as_string(), given.where()) : given;
      const bool is_bare = tool.is_object() && tool.has("name") && !tool.has("function");
      const bool wraps = is_bare && (key == "functions" || !record.has("messages"));
      tools.push(wraps ? Json::object().set("type", "function").set("function", tool) : tool);
    }
  }
  if (tools.size() > 0) conversation.variables.set("tools", jinja::Value::from_json(tools));
}

}  // namespace

void Conversation::add_messages(const Json& list, bool scored, RecordRemarks& remarks) {
  if (list.size() > kMaxMessages) refuse("{} has over {} messages; split it", list.where(), kMaxMessages);
  const std::vector<Json> items = list.items();
  if (items.empty()) refuse("{} holds no messages", list.where());
  for (const Json& item : items) {
    const std::optional<bool> wanted = marked_as_wanted(item, items);
    for (const std::string& key : wanted ? item.keys() : std::vector<std::string>{}) {
      if (is_message_mark(item, key) && std::ranges::find(marks, key) == marks.end()) marks.push_back(key);
    }
    jinja::Dict fields = read_message(item, scored && wanted != false, remarks);
    fields.label = std::ssize(messages);
    const bool is_answer = scored && role_of(fields) == "assistant";
    if (is_answer && wanted != false) answers.push_back(messages.size());
    if (!is_answer && wanted == true)
      add_remark(remarks, "a message that is no answer is marked for the loss, but only answers are scored");
    messages.emplace_back(std::move(fields));
  }
}

Conversation read_conversation(const Json& record, RecordRemarks& remarks) {
  Conversation conversation;
  std::vector<std::string_view> used{"system", "tools", "functions", "documents", "chat_template_kwargs"};
  if (record.has("messages") || record.has("conversations")) {
    used.emplace_back(record.has("messages") ? "messages" : "conversations");
    const Json list = record[used.back()];
    add_system(record, list, conversation, remarks);
    conversation.add_messages(list, true, remarks);
  } else {
    used.insert(used.end(), {"prompt", "completion"});
    const Json prompt = record.at("prompt"), completion = record.at("completion");
    const Json questions = prompt.is_string() ? lone_message("user", prompt) : prompt;
    add_system(record, questions, conversation, remarks);
    conversation.add_messages(questions, false, remarks);
    conversation.add_messages(completion.is_string() ? lone_message("assistant", completion) : completion,
                              true, remarks);
  }
  remark_other_keys(record, used, remarks);

  Json extra = record["chat_template_kwargs"];
  if (extra.is_string())
    extra = extra.as_string().empty() ? Json() : Json::parse(extra.as_string(), extra.where());
  for (const std::string& key : extra.keys()) {
    if (extra.has(key)) conversation.variables.set(key, jinja::Value::from_json(extra[key]));
  }
  add_tools(record, conversation);
  if (const Json documents = record["documents"]; documents.is_array() && documents.size() > 0) {
    conversation.variables.set("documents", jinja::Value::from_json(documents));
  } else if (!documents.is_null() && !documents.is_array()) {
    add_remark(remarks, "the key \"documents\" is not used, since it is no list");
  }
  return conversation;
}

std::string system_text(const Json& record) {
  const Json system = record["system"];
  if (!system.is_array()) return system.is_null() ? "" : system.as_string();
  std::string text;
  for (const Json& part : system.items())
    text += part.is_string() ? part.as_string() : part.get_string("text");
  return text;
}

void remark_other_keys(const Json& record, const std::vector<std::string_view>& used,
                       RecordRemarks& remarks) {
  for (const std::string& key : record.keys()) {
    if (std::ranges::find(used, key) != used.end() || !record.has(key)) continue;
    if (is_token_mask(key)) {
      refuse(
          "{} marks tokens, but the record has no input_ids; give those too, or mark its messages with "
          "\"weight\": 0",
          record[key].where());
    }
    add_remark(remarks, fmt::format("the key \"{:.40}\" is not used", key));
  }
}

}  // namespace weft
