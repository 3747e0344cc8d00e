#include "text/chat/fitting.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/chat/message.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text {
namespace {

using Rewrite = Conversation (*)(const Conversation&);

template <class Test>
bool any_message(const Conversation& conversation, Test test) {
  return std::ranges::any_of(conversation.messages,
                             [&](const Value& message) { return test(*message.dict()); });
}

bool has_parts(const Dict& message) {
  return message.has("content") && is_text_parts(*message.find("content"));
}

bool lacks_content(const Dict& message) {
  return !message.has("content") || message.find("content")->is_none();
}

bool has_calls(const Dict& message) { return message.has("tool_calls"); }

// Null content is usual beside calls or reasoning, and from a tool. Elsewhere it is a hole in the data.
bool is_hollow(const Dict& message) {
  return lacks_content(message) && !has_calls(message) && !is_tool_result(message) &&
         std::ranges::none_of(message.order, is_reasoning_key);
}

Conversation with_joined_parts(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    if (has_parts(message)) message.set("content", joined_parts(*message.find("content")));
  });
}

Conversation with_empty_for_null(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    if (lacks_content(message) && !is_hollow(message)) message.set("content", "");
  });
}

Conversation with_decoded_arguments(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    change_calls(message, [](Dict& function) {
      const Value* arguments = function.find("arguments");
      if (arguments == nullptr || arguments->text() == nullptr) return;
      if (arguments->text()->empty()) return function.set("arguments", Dict());
      try {
        const Json decoded = Json::parse(*arguments->text(), "arguments");
        if (decoded.is_object()) function.set("arguments", Value::from_json(decoded));
      } catch (const InputError&) {
        return;  // Some tools take plain text, such as code.
      }
    });
  });
}

Conversation with_encoded_arguments(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    change_calls(message, [](Dict& function) {
      const Value* arguments = function.find("arguments");
      if (arguments != nullptr && arguments->dict() != nullptr)
        function.set("arguments", jinja::to_json(*arguments, {}));
    });
  });
}

// Puts {"type": "function", "function": ...} around each tool, or takes it away.
Conversation with_other_tool_form(const Conversation& conversation) {
  std::vector<Value> tools = conversation.variables.find("tools")->elements();
  for (Value& tool : tools) {
    Dict wrapped;
    wrapped.set("type", "function");
    wrapped.set("function", tool);
    tool = entry_of(tool, "function") != nullptr ? Value(function_of(tool)) : Value(std::move(wrapped));
  }
  Conversation copy = conversation;
  copy.variables.set("tools", std::move(tools));
  return copy;
}

// A few templates know only OpenAI's first names.
Conversation with_old_names(const ChatTemplate& chat, Conversation conversation) {
  const Value* tools = conversation.variables.find("tools");
  if (tools != nullptr && !chat.mentions("tools") && chat.mentions("functions")) {
    std::vector<Value> functions = tools->elements();
    for (Value& tool : functions) tool = Value(function_of(tool));
    conversation.variables =
        without_entries(conversation.variables, [](auto& key) { return key == "tools"; });
    conversation.variables.set("functions", std::move(functions));
  }
  if (chat.mentions("tool_calls") || !chat.mentions("function_call")) return conversation;
  return conversation.with_messages([&](Dict& message) {
    if (role_of(message) == "tool" && !chat.mentions("tool") && chat.mentions("function"))
      message.set("role", "function");
    const std::vector<Value> calls = calls_of(message);
    if (calls.size() != 1) return;
    message = without_entries(message, [](auto& key) { return key == "tool_calls"; });
    message.set("function_call", function_of(calls[0]));
  });
}

// Whether each call's arguments that are JSON text stand in `text` as they are, and not as a quoted string.
bool keeps_argument_texts(const Conversation& conversation, std::string_view text) {
  size_t from = 0;
  for (const Value& message : conversation.messages) {
    for (const Value& call : calls_of(*message.dict())) {
      const Value* arguments = entry_of(function_of(call), "arguments");
      if (arguments == nullptr || arguments->text() == nullptr) continue;
      if (arguments->text()->empty()) return false;
      const size_t at = jinja::find_text(text, *arguments->text(), from);
      if (at == std::string_view::npos || (at > 0 && text[at - 1] == '"')) return false;
      from = at + arguments->text()->size();
    }
  }
  return true;
}

size_t count_nones(std::string_view text) {
  size_t count = 0;
  for (size_t at = text.find("None"); at != std::string_view::npos; at = text.find("None", at + 1)) ++count;
  return count;
}

void check_null_content(const ChatTemplate& chat, const FittedConversation& fitted, RecordRemarks& remarks) {
  const Conversation& conversation = fitted.conversation;
  if (!any_message(conversation, lacks_content)) return;
  const bool is_hole = any_message(conversation, is_hollow);
  if (is_hole) add_remark(remarks, "a message's content is null");
  if (count_nones(fitted.whole.text) == 0) return;
  const std::optional<Rendering> emptied = chat.probe(conversation.with_messages([](Dict& message) {
    if (lacks_content(message)) message.set("content", "");
  }));
  if (!emptied || count_nones(emptied->text) >= count_nones(fitted.whole.text)) return;
  if (is_hole) refuse("a message's content is null, which the chat template writes as None; give it a text");
  add_remark(
      remarks,
      "the chat template writes their null content as None, as in transformers; make the content \"\"");
}

// Tries the conversation as it is, and then with each set of the rewrites that apply to it.
FittedConversation render_some_form(const ChatTemplate& chat, Conversation conversation,
                                    bool generation_prompt) {
  const auto render = [&](const Conversation& form) {
    return chat.render(form, form.messages.size(), generation_prompt);
  };
  try {
    Rendering whole = render(conversation);
    return {std::move(conversation), std::move(whole)};
  } catch (const InputError&) {
    std::vector<Rewrite> rewrites;
    if (any_message(conversation, lacks_content)) rewrites.push_back(with_empty_for_null);
    if (any_message(conversation, has_calls))
      rewrites.insert(rewrites.end(), {with_decoded_arguments, with_encoded_arguments});
    if (conversation.variables.has("tools")) rewrites.push_back(with_other_tool_form);
    if (any_message(conversation, has_parts)) rewrites.push_back(with_joined_parts);
    for (unsigned chosen = 1; chosen < 1U << rewrites.size(); ++chosen) {
      Conversation form = conversation;
      try {
        for (size_t index = 0; index < rewrites.size(); ++index) {
          if ((chosen >> index & 1U) != 0) form = rewrites[index](form);
        }
        Rendering whole = render(form);
        return {std::move(form), std::move(whole)};
      } catch (const InputError&) {
        continue;
      }
    }
    // Filters such as `tojson` fail on text that is not valid, which is no fault of the template.
    require_valid_texts(with_decoded_arguments(conversation).messages);
    require_valid_texts(conversation.variables);
    if (any_message(conversation, is_hollow)) refuse("a message's content is null; give it a text");
    throw;
  }
}

}  // namespace

const Value& function_of(const Value& call) {
  const Value* function = entry_of(call, "function");
  return function != nullptr ? *function : call;
}

Conversation with_content_parts(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    if (lacks_content(message) || message.find("content")->text() == nullptr) return;
    message.set("content", std::vector{text_part(*message.find("content"))});
  });
}

FittedConversation fit_and_render(const ChatTemplate& chat, ContentForms forms, Conversation conversation,
                                  bool generation_prompt, RecordRemarks& remarks) {
  if (!forms.text) conversation = with_content_parts(conversation);
  if (!forms.parts && any_message(conversation, has_parts)) conversation = with_joined_parts(conversation);
  FittedConversation fitted =
      render_some_form(chat, with_old_names(chat, std::move(conversation)), generation_prompt);

  // A template that takes parts from some roles may print those of others as Python's lists.
  if (forms.text && any_message(fitted.conversation, has_parts) &&
      jinja::find_text(fitted.whole.text, "[{'type': 'text', 'text': ") != std::string_view::npos) {
    fitted = render_some_form(chat, with_joined_parts(fitted.conversation), generation_prompt);
  }
  // Servers decode the arguments for templates that encode them.
  if (!keeps_argument_texts(fitted.conversation, fitted.whole.text))
    fitted = render_some_form(chat, with_decoded_arguments(fitted.conversation), generation_prompt);
  require_valid_text(fitted.whole.text);
  check_null_content(chat, fitted, remarks);
  return fitted;
}

}  // namespace weft::text
