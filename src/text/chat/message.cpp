#include "text/chat/message.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/python_json.hpp"
#include "base/strings.hpp"

namespace weft::text {
namespace {

// In ShareGPT files these are the assistant's turns whose text is a call, as JSON.
bool is_call_role(std::string_view role) { return role == "function_call" || role == "tool_call"; }

// A misspelt role would otherwise be dropped by many templates, or go unscored, without a word.
std::string standard_role(const Json& field) {
  std::string role = field.as_string();
  if (role == "human") return "user";
  if (is_among(role, {"gpt", "chatgpt", "model", "bot"}) || is_call_role(role)) return "assistant";
  if (is_among(role, {"observation", "function", "function_response", "tool_response"})) return "tool";
  if (is_among(role, {"user", "assistant", "system", "developer", "tool", "tool_results", "ipython"}))
    return role;
  refuse("{} is \"{:.40}\"; use system, user, assistant or tool (or ShareGPT's human and gpt)", field.where(),
         role);
}

// The longer names are those of OpenAI's Responses API.
bool is_text_type(const Json& type) {
  return type == Json("text") || type == Json("input_text") || type == Json("output_text");
}

Value read_parts(const Json& content, RecordRemarks& remarks) {
  std::vector<Value> parts;
  for (const Json& part : content.items()) {
    if (!part.is_string() && part.has("type") && !is_text_type(part["type"])) {
      refuse("{} has the type \"{:.40}\"; weft trains on text only", part.where(), part.get_string("type"));
    }
    parts.push_back(text_part(part.is_string() ? part.as_string() : part.get_string("text")));
    if (part.is_string()) continue;
    for (const std::string& key : part.keys()) {
      if (key != "type" && key != "text" && part.has(key)) remark_unused_key(remarks, key, "content parts");
    }
  }
  return parts.empty() ? Value("") : Value(std::move(parts));
}

// A tool may answer with any JSON, and the template decides how to write it.
bool is_structured_result(const Json& content) {
  if (!content.is_array()) return !content.is_string();
  const std::vector<Json> parts = content.items();
  return parts.empty() || !parts[0].is_object() || !is_text_type(parts[0]["type"]) || !parts[0].has("text");
}

// From a call or a list of them, each with `name` and `arguments`.
Json standard_calls(const Json& calls) {
  Json result = Json::array();
  for (const Json& call : calls.is_object() ? std::vector{calls} : calls.items()) {
    if (!call.has("function")) call.at("name");
    result.push(call.has("function") ? call : Json::object().set("type", "function").set("function", call));
  }
  return result;
}

// Null if the key holds something else, such as "auto".
Json old_style_calls(const Json& value) {
  try {
    return standard_calls(parsed_if_text(value));
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

Dict read_message(const Json& message, RecordRemarks& remarks) {
  const bool share_gpt = !message.has("role") && message.has("from");
  const char* role_key = share_gpt ? "from" : "role";
  const char* content_key = share_gpt ? "value" : "content";
  const Json given_role = message.at(role_key);
  Dict fields;
  fields.set("role", standard_role(given_role));

  Json content = message[content_key];
  Json calls;
  if (is_call_role(given_role.as_string()))
    calls = standard_calls(parsed_if_text(std::exchange(content, "")));
  std::vector<std::string> other_keys;
  for (std::string& key : message.keys()) {
    // Tables such as Parquet give every message every key, and templates ask `'tool_calls' in message`.
    if (key == role_key || key == content_key || !message.has(key)) continue;
    if (key == "tool_calls" || key == "function_call") {
      const bool is_old = key == "function_call";
      const Json more = is_old ? old_style_calls(message[key]) : parsed_if_text(message[key]);
      if (more == Json::object() || message[key] == Json::object()) continue;
      if (is_old && more.is_null()) remark_unused_key(remarks, key, "messages");
      if (calls.is_null()) calls = Json::array();
      for (const Json& call : more.items()) calls.push(call);
    } else if (key == "content") {
      add_remark(remarks,
                 "the key \"content\" of their messages is not used, since they have \"from\" and \"value\"");
    } else {
      other_keys.push_back(std::move(key));
    }
  }

  if (content.is_null()) {
    if (message.has_null(content_key))
      fields.set("content", nullptr);
    else if (calls.size() == 0)
      message.at(content_key);
  } else if (is_tool_result(fields) && is_structured_result(content)) {
    fields.set("content", Value::from_json(content));
  } else if (content.is_array()) {
    fields.set("content", read_parts(content, remarks));
  } else {
    fields.set("content", content.as_string());
  }
  if (calls.size() > 0) fields.set("tool_calls", Value::from_json(calls));
  for (const std::string& key : other_keys) fields.set(key, Value::from_json(message[key]));
  return fields;
}

Json message_of(std::string_view role, const Json& content) {
  return Json::object().set("role", role).set("content", content);
}

const std::string& role_of(const Dict& message) { return message.find("role")->as_text(); }

bool is_tool_result(const Dict& message) {
  const std::string& role = role_of(message);
  return role.starts_with("tool") || role == "ipython" || role == "function";
}

Value text_part(Value text) {
  Dict part;
  part.set("type", "text");
  part.set("text", std::move(text));
  return part;
}

bool is_text_parts(const Value& content) {
  const auto is_text = [](const Value& part) {
    const Value *type = entry_of(part, "type"), *text = entry_of(part, "text");
    return type != nullptr && *type == Value("text") && text != nullptr && text->text() != nullptr;
  };
  return content.list() != nullptr && content.truthy() && std::ranges::all_of(content.list()->items, is_text);
}

std::string joined_parts(const Value& parts) {
  std::string text;
  for (const Value& part : parts.list()->items) text += entry_of(part, "text")->as_text();
  return text;
}

bool is_reasoning_key(std::string_view key) { return is_among(key, kReasoningKeys); }

const Value* entry_of(const Value& value, std::string_view key) {
  return value.dict() != nullptr ? value.dict()->find(key) : nullptr;
}

std::vector<Value> calls_of(const Dict& message) {
  return message.has("tool_calls") ? message.find("tool_calls")->elements() : std::vector<Value>();
}

Dict without_entries(const Dict& mapping, const std::function<bool(const std::string&)>& drops) {
  Dict rest;
  rest.label = mapping.label;
  for (const std::string& key : mapping.order) {
    if (!drops(key)) rest.set(key, *mapping.find(key));
  }
  return rest;
}

void require_valid_text(std::string_view text, std::string_view where) {
  if (!has_lone_surrogate(text)) return;
  refuse("{}{}the text is not valid UTF-8, or holds half a surrogate pair; save the file as UTF-8", where,
         where.empty() ? "" : ": ");
}

void require_valid_texts(const Value& value) {
  if (value.text() != nullptr) {
    require_valid_text(*value.text());
  } else if (value.list() != nullptr) {
    for (const Value& item : value.list()->items) require_valid_texts(item);
  } else if (value.dict() != nullptr) {
    for (const std::string& key : value.dict()->order) {
      require_valid_text(key);
      require_valid_texts(*value.dict()->find(key));
    }
  }
}

Json parsed_if_text(const Json& value) {
  if (!value.is_string()) return value;
  const std::string text = value.as_string();
  require_valid_text(text, value.where());
  return text.empty() ? Json() : Json::parse(text, value.where());
}

}  // namespace weft::text
