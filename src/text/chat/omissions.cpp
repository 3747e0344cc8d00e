// What a template leaves out of a conversation.
//
// A template may rewrite what it writes, so a value that is missing from its text proves nothing. The
// conversation is written once more with a numbered tag in each value in doubt, and the tags are looked for.
#include "text/chat/fitting.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/strings.hpp"
#include "text/chat/message.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text {
namespace {

constexpr std::string_view kTagOpening = "90817263541";
constexpr int kTagDigits = 9;
constexpr const char* kLeavesOut = "the chat template leaves out ";
constexpr std::string_view kReasoning = "their reasoning";

// Numbered tags, each with the words for what it was put into.
class Tags {
 public:
  std::string make(std::string_view what) {
    subjects_.push_back(what);
    return fmt::format("{}{:0{}}", kTagOpening, subjects_.size() - 1, kTagDigits);
  }

  // Puts a tag where a template that writes `value` at all writes it.
  Value add_to(const Value& value, std::string_view what) {
    if (value.text() != nullptr)
      return jinja::strip_left(*value.text()).empty() ? value : Value(*value.text() + make(what));
    if (value.list() != nullptr) {
      std::vector<Value> items = value.elements();
      for (Value& item : items) item = add_to(item, what);
      return items;
    }
    if (value.dict() == nullptr) return value.is_none() ? value : Value(make(what));
    Dict fields = *value.dict();
    for (const char* key : {"function", "text", "content", "name"}) {
      if (!fields.has(key)) continue;
      fields.set(key, add_to(*fields.find(key), what));
      return fields;
    }
    fields.set(make(what), "");
    return fields;
  }

  // An answer may open with reasoning between markers, which a template may cut off.
  std::string add_to_answer(std::string text) {
    constexpr size_t kLongestMarkerBytes = 32;
    const size_t first = text.size() - jinja::strip_left(text).size();
    const size_t marker_end =
        std::string_view(text).substr(0, first + kLongestMarkerBytes).find_first_of(">]");
    const bool has_marker = marker_end != std::string::npos && (text[first] == '<' || text[first] == '[');
    const size_t start = has_marker ? marker_end + 1 : first;
    const std::string_view inside = jinja::strip_left(std::string_view(text).substr(start));
    const bool is_blank = inside.empty() || inside.starts_with("</") || inside.starts_with("[/");
    const bool may_reason = has_marker || contains(text, "</think>");
    if (may_reason && !is_blank) text.insert(start, make(kReasoning));
    return text + make("some of their answers");
  }

  bool empty() const { return subjects_.empty(); }

  // For each subject, whether `text` has any of its tags. Those of which it has all are left out.
  std::map<std::string_view, bool> missing_from(std::string_view text) const {
    std::vector<bool> found(subjects_.size());
    for (size_t at = text.find(kTagOpening); at != std::string_view::npos;
         at = text.find(kTagOpening, at + 1)) {
      const std::string_view digits = text.substr(at + kTagOpening.size(), kTagDigits);
      size_t number = found.size();
      std::from_chars(digits.data(), digits.data() + digits.size(), number);
      if (number < found.size()) found[number] = true;
    }
    std::map<std::string_view, bool> missing;
    for (size_t number = 0; number < found.size(); ++number) {
      if (!found[number]) missing[subjects_[number]] = false;
    }
    for (size_t number = 0; number < found.size(); ++number) {
      if (found[number] && missing.contains(subjects_[number])) missing[subjects_[number]] = true;
    }
    return missing;
  }

 private:
  std::vector<std::string_view> subjects_;
};

// The usual case, which needs no second rendering.
bool stands_in_its_turn(const Rendering& whole, const Dict& message) {
  const Value* content = message.find("content");
  if (content == nullptr || content->is_none()) return true;
  if (content->text() == nullptr) return false;
  const std::string_view words = jinja::strip_left(jinja::strip_right(*content->text()));
  const std::optional<Span> turn = looped_turn(whole, message.label);
  return words.empty() ||
         (turn && jinja::find_text(text_of(whole.text, *turn), words) != std::string_view::npos);
}

Value tagged_content(const Dict& message, Tags& tags) {
  const Value& content = *message.find("content");
  const std::string& role = role_of(message);
  if (role != "assistant") {
    return tags.add_to(content, is_tool_result(message) ? "their tool results"
                                : role == "user"        ? "some of their user messages"
                                : role == "system"      ? "their system message"
                                                        : "their developer message");
  }
  if (content.text() != nullptr) return tags.add_to_answer(*content.text());
  std::vector<Value> parts = content.elements();
  for (Value& part : parts) {
    Dict fields = *part.dict();
    if (fields.find("text")->truthy()) fields.set("text", tags.add_to_answer(fields.find("text")->as_text()));
    part = std::move(fields);
  }
  return parts;
}

constexpr std::string_view kCalls = "their tool calls";
constexpr std::string_view kArguments = "the arguments of their tool calls";

void tag_message(const Rendering& whole, Dict& message, Tags& tags) {
  if (!stands_in_its_turn(whole, message)) message.set("content", tagged_content(message, tags));
  for (const char* key : kReasoningKeys) {
    const Value* reasoning = message.find(key);
    if (reasoning != nullptr && reasoning->truthy()) message.set(key, tags.add_to(*reasoning, kReasoning));
  }
  change_calls(message, [&](Dict& function) {
    if (const Value* name = function.find("name")) function.set("name", tags.add_to(*name, kCalls));
    const Value* arguments = function.find("arguments");
    if (arguments == nullptr || !arguments->truthy()) return;
    if (arguments->dict() == nullptr) return function.set("arguments", tags.add_to(*arguments, kArguments));
    Dict more = *arguments->dict();
    more.set(tags.make(kArguments), "x");
    function.set("arguments", std::move(more));
  });
}

std::string remark_on(std::string_view what, bool in_part, const ChatTemplate& chat,
                      const Conversation& conversation) {
  std::string remark = kLeavesOut + std::string(what);
  if (what == kCalls || what == "their tools")
    return remark + "; set data.chat_template to one that writes them";
  if (what != kReasoning) return remark;
  if (in_part)
    return kLeavesOut +
           std::string("the reasoning of some of their answers; to learn it, end a record with each");
  const auto is_given = [&](const char* key) {
    return std::ranges::any_of(conversation.messages,
                               [&](const Value& message) { return entry_of(message, key) != nullptr; });
  };
  const auto* read =
      std::ranges::find_if(kReasoningKeys, [&](const char* key) { return chat.mentions(key); });
  if (read == kReasoningKeys.end() || is_given(*read) || std::ranges::none_of(kReasoningKeys, is_given))
    return remark;
  return fmt::format("{}; it looks for it under the key \"{}\"", remark, *read);
}

void remark_unwritten_values(const ChatTemplate& chat, const FittedConversation& fitted,
                             RecordRemarks& remarks) {
  const Conversation& conversation = fitted.conversation;
  const auto is_plain = [&](const Value& message) {
    return message.dict()->order.size() == 2 && entry_of(message, "content") != nullptr &&
           stands_in_its_turn(fitted.whole, *message.dict());
  };
  if (conversation.variables.order.empty() && std::ranges::all_of(conversation.messages, is_plain)) return;

  Tags tags;
  Conversation tagged =
      conversation.with_messages([&](Dict& message) { tag_message(fitted.whole, message, tags); });
  for (const auto& [key, what] : {std::pair("tools", "their tools"), std::pair("functions", "their tools"),
                                  std::pair("documents", "their documents")}) {
    if (const Value* list = conversation.variables.find(key))
      tagged.variables.set(key, tags.add_to(*list, what));
  }
  if (tags.empty()) return;
  const std::optional<Rendering> written = chat.probe(tagged);
  if (!written) return add_remark(remarks, "weft cannot tell whether the chat template writes all of them");
  std::map<std::string_view, bool> missing = tags.missing_from(written->text);
  if (missing.contains(kCalls)) missing.erase(kArguments);
  for (const auto& [what, in_part] : missing)
    add_remark(remarks, remark_on(what, in_part, chat, conversation));
}

// A key of messages, or else of their calls.
using OtherKey = std::pair<bool, std::string>;

std::set<OtherKey> other_keys(const Conversation& conversation) {
  std::set<OtherKey> keys;
  for (const Value& message : conversation.messages) {
    for (const std::string& key : message.dict()->order) {
      if (!is_among(key, {"role", "content", "tool_calls"}) && !is_reasoning_key(key) &&
          !is_among(key, conversation.marks))
        keys.emplace(true, key);
    }
    for (const Value& call : calls_of(*message.dict())) {
      if (call.dict() == nullptr) continue;
      for (const std::string& key : call.dict()->order) {
        if (!is_among(key, {"type", "function", "name", "arguments"}) && !entry_of(call, key)->is_none())
          keys.emplace(false, key);
      }
    }
  }
  return keys;
}

// Whether the text changes when `keys` are taken away. A template may use a key without writing it.
bool depends_on(const std::set<OtherKey>& keys, const ChatTemplate& chat, const FittedConversation& fitted) {
  const auto without_keys = [&](const Dict& fields, bool of_message) {
    return without_entries(fields, [&](const std::string& key) { return keys.contains({of_message, key}); });
  };
  const std::optional<Rendering> written = chat.probe(fitted.conversation.with_messages([&](Dict& message) {
    message = without_keys(message, true);
    if (!message.has("tool_calls")) return;
    std::vector<Value> calls = calls_of(message);
    for (Value& call : calls) {
      if (call.dict() != nullptr) call = without_keys(*call.dict(), false);
    }
    message.set("tool_calls", std::move(calls));
  }));
  return !written || written->text != fitted.whole.text;
}

void remark_unused_keys(const ChatTemplate& chat, const FittedConversation& fitted, RecordRemarks& remarks) {
  for (const std::string& key : fitted.conversation.variables.order) {
    if (key != "tools" && key != "documents" && !chat.mentions(key))
      remark_unused_key(remarks, key, "chat_template_kwargs");
  }
  // Each key that the template names is tried alone. It can write the others only all together.
  std::vector<std::set<OtherKey>> groups(1);
  for (const OtherKey& key : other_keys(fitted.conversation))
    (chat.mentions(key.second) ? groups.emplace_back() : groups.front()).insert(key);
  for (const std::set<OtherKey>& keys : groups) {
    if (keys.empty() || depends_on(keys, chat, fitted)) continue;
    for (const auto& [of_message, key] : keys) {
      add_remark(remarks, key == "function_call"
                              ? remark_on(kCalls, false, chat, fitted.conversation)
                              : io::unused_key_remark(key, of_message ? "messages" : "tool calls"));
    }
  }
}

bool holds_null(const Value& value) {
  if (value.list() != nullptr) return std::ranges::any_of(value.list()->items, holds_null);
  if (value.dict() == nullptr) return value.is_none();
  return std::ranges::any_of(value.dict()->order,
                             [&](const std::string& key) { return holds_null(*entry_of(value, key)); });
}

// A table gives each row the fields of all others, as nulls. In plain JSON a null may be meant.
void remark_nulls(const Conversation& conversation, RecordRemarks& remarks) {
  constexpr std::string_view kCure = "; if a table added them, remove them";
  if (const Value* tools = conversation.variables.find("tools"); tools != nullptr && holds_null(*tools))
    add_remark(remarks, fmt::format("their tools hold nulls, which the chat template is given{}", kCure));
  for (const Value& message : conversation.messages) {
    for (const Value& call : calls_of(*message.dict())) {
      const Value* arguments = entry_of(function_of(call), "arguments");
      if (arguments != nullptr && holds_null(*arguments))
        add_remark(remarks,
                   fmt::format("the arguments of their tool calls hold nulls, which are learnt{}", kCure));
    }
  }
}

}  // namespace

void remark_omissions(const ChatTemplate& chat, const FittedConversation& fitted, RecordRemarks& remarks) {
  remark_unwritten_values(chat, fitted, remarks);
  remark_unused_keys(chat, fitted, remarks);
  remark_nulls(fitted.conversation, remarks);
}

}  // namespace weft::text
