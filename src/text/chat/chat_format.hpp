// A chat template, and the knowledge of where in its text the assistant speaks.
//
// No mark is found by searching for a message's content, which the template may rewrite and another message
// may repeat. The interpreter reports what the template's loop wrote for each message. A trial conversation
// shows how such a turn opens and closes, and what lies between is trained on.
#pragma once

#include <optional>
#include <string>

#include "text/chat/chat_encoder.hpp"
#include "text/chat/chat_template.hpp"
#include "text/chat/turn_shape.hpp"

namespace weft::text {

// The tokenizer must outlive it.
class ChatFormat {
 public:
  ChatFormat(ChatTemplate chat, const Tokenizer& tokenizer);

  // `remarks` are those on the record so far.
  MaskedIds encode(Conversation conversation, RecordRemarks remarks) const;
  std::string write_prompt(Conversation conversation) const;
  std::optional<int32_t> end_of_turn() const { return shape_ ? shape_->end_of_turn : std::nullopt; }

 private:
  ChatTemplate chat_;
  const Tokenizer* tokenizer_;
  std::optional<TurnShape> shape_;  // Absent if it has to be learnt from each record.
};

}  // namespace weft::text
