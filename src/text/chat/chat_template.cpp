#include "text/chat/chat_template.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace weft::text {
namespace {

// `trim_blocks` takes the line end away.
constexpr std::string_view kNoRejections = "{% macro raise_exception(message) %}{% endmacro %}\n";

bool is_word_byte(unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80; }

}  // namespace

ChatTemplate::ChatTemplate(std::string name, std::string_view text, Dict special_tokens)
    : name_(std::move(name)),
      special_tokens_(std::move(special_tokens)),
      strict_(compile(text)),
      lenient_(compile(std::string(kNoRejections).append(text))) {
  for (const auto* at = text.begin(); at != text.end();) {
    const auto* begin = std::find_if(at, text.end(), is_word_byte);
    at = std::find_if_not(begin, text.end(), is_word_byte);
    words_.emplace(begin, at);
  }
}

void ChatTemplate::refuse_because(std::string_view reason) const {
  refuse(
      "weft cannot reproduce {}: {}. Set data.chat_template to chatml, qwen3, llama3, mistral or a simpler "
      "template file, or give records with ready input_ids and labels",
      name_, reason);
}

jinja::Template ChatTemplate::compile(std::string_view text) const {
  try {
    return jinja::Template(text);
  } catch (const InputError& error) {
    refuse_because(error.what());
  }
}

Dict ChatTemplate::variables_for(const Conversation& conversation, size_t messages,
                                 bool generation_prompt) const {
  Dict variables = special_tokens_;
  variables.set("tools", nullptr);
  variables.set("documents", nullptr);
  for (const std::string& key : conversation.variables.order)
    variables.set(key, *conversation.variables.find(key));
  const auto first = conversation.messages.begin();
  variables.set("messages", std::vector<Value>(first, first + static_cast<int64_t>(messages)));
  variables.set("add_generation_prompt", generation_prompt);
  return variables;
}

Rendering ChatTemplate::render(const Conversation& conversation, size_t messages,
                               bool generation_prompt) const {
  try {
    return strict_.render(variables_for(conversation, messages, generation_prompt));
  } catch (const jinja::Rejection& rejection) {
    refuse("{} rejects the conversation: {}", name_, rejection.what());
  } catch (const InputError& error) {
    refuse_because(error.what());
  }
}

std::optional<Rendering> ChatTemplate::probe(const Conversation& conversation, size_t messages,
                                             bool generation_prompt) const {
  try {
    return lenient_.render(variables_for(conversation, messages, generation_prompt));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace weft::text
