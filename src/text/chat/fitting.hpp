// Templates differ in the forms that they can write: content as a text or as parts, arguments as an object or
// as JSON text. A conversation is given as it is where that works, and in an equivalent form where not.
#pragma once

#include "text/chat/chat_template.hpp"
#include "text/chat/conversation.hpp"

namespace weft::text {

// The forms of `content` that a template writes as plain text.
struct ContentForms {
  bool text = true;
  bool parts = false;
};

// A conversation in a form that the template takes, and what the template made of it.
struct FittedConversation {
  Conversation conversation;
  Rendering whole;
};

// If no form works, refuses with what went wrong in the first.
FittedConversation fit_and_render(const ChatTemplate& chat, ContentForms forms, Conversation conversation,
                                  bool generation_prompt, RecordRemarks& remarks);

// With each content that is a text as a list of one part.
Conversation with_content_parts(const Conversation& conversation);

// A call's mapping that has `name` and `arguments`: its `function`, or the call itself.
const Value& function_of(const Value& call);

// Applies `change(fields)` to that mapping of each of the message's calls.
template <class Change>
void change_calls(Dict& message, Change change) {
  if (!message.has("tool_calls")) return;
  std::vector<Value> changed = calls_of(message);
  for (Value& call : changed) {
    if (function_of(call).dict() == nullptr) continue;
    Dict function = *function_of(call).dict();
    change(function);
    if (&function_of(call) == &call) {
      call = std::move(function);
    } else {
      Dict outer = *call.dict();
      outer.set("function", std::move(function));
      call = std::move(outer);
    }
  }
  message.set("tool_calls", std::move(changed));
}

// Remarks on what the template leaves out of the conversation.
void remark_omissions(const ChatTemplate& chat, const FittedConversation& fitted, RecordRemarks& remarks);

}  // namespace weft::text
