#include "text/chat/conversation.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/chat/loss_marks.hpp"

namespace weft::text {
namespace {

Json lone_message(const char* role, const Json& content) {
  return Json::array().push(message_of(role, content));
}

// Puts the record's `system` first, unless the conversation begins with its own.
void add_system(const Json& record, const Json& first_list, Conversation& conversation,
                RecordRemarks& remarks) {
  const std::string system = system_text(record, remarks);
  if (system.empty() || first_list.size() == 0) return;
  const Dict first = read_message(first_list.items()[0], remarks);
  if (role_of(first) != "system")
    return conversation.add_messages(lone_message("system", system), false, remarks);
  const Value* own = first.find("content");
  if (own == nullptr || *own != Value(system))
    add_remark(remarks, "the key \"system\" is not used, since their messages begin with a system message");
}

// Null if it is text, but no JSON.
Json parsed_or_null(const Json& value) {
  try {
    return parsed_if_text(value);
  } catch (const InputError&) {
    return {};
  }
}

// From a list, or the JSON text of a list or of its one member. A member may be JSON text too.
std::vector<Json> tools_in(const Json& parsed) {
  std::vector<Json> tools = parsed.is_object() ? std::vector{parsed} : parsed.items();
  for (Json& tool : tools) {
    if (const Json decoded = parsed_or_null(tool); decoded.is_object()) tool = decoded;
  }
  return tools;
}

// Data sets also keep other things under this name, such as code.
std::vector<Json> old_style_tools(const Json& given, RecordRemarks& remarks) {
  if (given.is_null() || given == Json("")) return {};
  if (const Json parsed = parsed_or_null(given); parsed.is_array() || parsed.is_object()) {
    std::vector<Json> tools = tools_in(parsed);
    const auto is_tool = [](const Json& tool) {
      return tool.is_object() && (tool["name"].is_string() || tool["function"].is_object());
    };
    if (std::ranges::all_of(tools, is_tool)) return tools;
  }
  add_remark(remarks, "the key \"functions\" is not used, since it is no list of tools");
  return {};
}

// ShareGPT's `tools` and OpenAI's old `functions` lack the wrapper in which a server gives tools to a
// template.
void add_tools(const Json& record, Conversation& conversation, RecordRemarks& remarks) {
  Json tools = Json::array();
  const auto add = [&](const std::vector<Json>& given, bool wraps) {
    for (const Json& tool : given) {
      const bool is_bare = tool.is_object() && tool.has("name") && !tool.has("function");
      tools.push(wraps && is_bare ? Json::object().set("type", "function").set("function", tool) : tool);
    }
  };
  if (const Json given = parsed_if_text(record["tools"]); given.is_string()) {
    remark_unused_key(remarks, "tools");
  } else {
    add(tools_in(given), !record.has("messages"));
  }
  add(old_style_tools(record["functions"], remarks), true);
  if (tools.size() > 0) conversation.variables.set("tools", Value::from_json(tools));
}

// Whether the marks of `item` ask for it to be trained on, if it has any. Adds their keys to `marks`.
std::optional<bool> take_marks(const Json& item, const std::vector<Json>& items,
                               std::vector<std::string>& marks) {
  std::optional<bool> wanted;
  for (const std::string& key : item.keys()) {
    const std::optional<bool> wants = read_mark(item, key, items);
    if (!wants) continue;
    wanted = wanted.value_or(true) && *wants;
    if (!is_among(key, marks)) marks.push_back(key);
  }
  return wanted;
}

bool says_nothing(const Dict& message) {
  const Value* content = message.find("content");
  if (content == nullptr || message.has("tool_calls")) return false;
  return is_text_parts(*content) ? joined_parts(*content).empty() : *content == Value("");
}

}  // namespace

void Conversation::add_messages(const Json& list, bool has_loss, RecordRemarks& remarks) {
  if (list.size() > kMaxMessages) refuse("{} has over {} messages; split it", list.where(), kMaxMessages);
  const std::vector<Json> items = list.items();
  if (items.empty()) refuse("{} holds no messages", list.where());
  for (const Json& item : items) {
    const std::optional<bool> wanted = take_marks(item, items, marks);
    Dict fields = read_message(item, remarks);
    fields.label = std::ssize(messages);
    const bool is_answer = has_loss && role_of(fields) == "assistant";
    if (is_answer && item.has("weight") && !as_flag(item["weight"]))
      refuse("{} is {:.40}; use 0 or 1", item["weight"].where(), item["weight"].dump());
    if (is_answer && wanted != false) {
      answers.push_back(messages.size());
      if (says_nothing(fields)) add_remark(remarks, io::kEmptyAnswerRemark);
    }
    if (!is_answer && wanted == true)
      add_remark(remarks,
                 "a message that is no answer is marked for the loss, but only answers are trained on");
    messages.emplace_back(std::move(fields));
  }
  // A key may be a mark in some messages only.
  for (const std::string& key : marks) {
    const auto is_unread = [&](const Json& item) { return item.has(key) && !read_mark(item, key, items); };
    if (std::ranges::any_of(items, is_unread)) remark_unused_key(remarks, key, "messages");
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

  const Json extra = parsed_if_text(record["chat_template_kwargs"]);
  for (const std::string& key : extra.keys()) {
    if (extra.has(key)) conversation.variables.set(key, Value::from_json(extra[key]));
  }
  add_tools(record, conversation, remarks);
  if (const Json documents = record["documents"]; documents.is_array() && documents.size() > 0) {
    conversation.variables.set("documents", Value::from_json(documents));
  } else if (!documents.is_null() && !documents.is_array()) {
    add_remark(remarks, "the key \"documents\" is not used, since it is no list");
  }
  return conversation;
}

std::string system_text(const Json& record, RecordRemarks& remarks) {
  const Json system = record["system"];
  std::string text;
  for (const Json& part : system.is_array() || system.is_null() ? system.items() : std::vector{system}) {
    const Json words = part.is_object() ? part["text"] : part;
    if (!words.is_string()) {
      add_remark(remarks, "the key \"system\" is not used, since it is no text");
      return {};
    }
    text += words.as_string();
  }
  return text;
}

void remark_other_keys(const Json& record, const std::vector<std::string_view>& used,
                       RecordRemarks& remarks) {
  for (const std::string& key : record.keys()) {
    if (!is_among(key, used) && record.has(key)) remark_unused_key(remarks, key);
  }
}

}  // namespace weft::text
