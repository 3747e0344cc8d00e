// One chat template, compiled, with the variables that `transformers` gives it.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "text/chat/conversation.hpp"
#include "text/jinja/jinja.hpp"

namespace weft::text {

using jinja::Rendering, jinja::Span;

class ChatTemplate {
 public:
  // `name` is for messages: "the chat template in tokenizer_config.json".
  ChatTemplate(std::string name, std::string_view text, Dict special_tokens);

  // Of the first `messages` messages.
  Rendering render(const Conversation& conversation, size_t messages, bool generation_prompt) const;
  // For conversations that weft has made up or changed, to see what the template does. `raise_exception` does
  // nothing here, and any other failure gives nothing.
  std::optional<Rendering> probe(const Conversation& conversation, size_t messages,
                                 bool generation_prompt) const;
  std::optional<Rendering> probe(const Conversation& conversation) const {
    return probe(conversation, conversation.messages.size(), false);
  }

  // Whether the template's text has that word, without which it cannot read a variable of that name.
  bool mentions(std::string_view word) const { return words_.contains(word); }
  const Dict& special_tokens() const { return special_tokens_; }
  [[noreturn]] void refuse_because(std::string_view reason) const;

 private:
  jinja::Template compile(std::string_view text) const;
  Dict variables_for(const Conversation& conversation, size_t messages, bool generation_prompt) const;

  std::string name_;
  Dict special_tokens_;
  jinja::Template strict_;
  jinja::Template lenient_;
  std::set<std::string, std::less<>> words_;
};

inline std::string_view text_of(std::string_view text, Span span) {
  return text.substr(span.begin, span.size());
}

// What the template's loop wrote for a message, if it wrote anything.
inline std::optional<Span> looped_turn(const Rendering& whole, size_t message) {
  const auto found = whole.labelled.find(static_cast<int64_t>(message));
  return found == whole.labelled.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace weft::text
