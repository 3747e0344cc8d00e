// The forms in which people store conversations, brought to the one form that templates read.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/chat/message.hpp"

namespace weft::text {

struct Conversation {
  static constexpr int64_t kMaxMessages = 100'000;

  std::vector<Value> messages;     // Mappings as `read_message` gives them, each labelled with its index.
  std::vector<size_t> answers;     // The indices of the assistant's messages that are trained on.
  Dict variables;                  // `tools`, and whatever else the record passes to the template.
  std::vector<std::string> marks;  // The keys of messages that weft itself has obeyed.

  void add_messages(const Json& list, bool has_loss, RecordRemarks& remarks);
  const Dict& message(size_t index) const { return *messages[index].dict(); }

  // A copy in which `change(fields)` has been applied to each message.
  template <class Change>
  Conversation with_messages(Change change) const {
    Conversation copy = *this;
    for (Value& message : copy.messages) {
      Dict fields = *message.dict();
      change(fields);
      message = std::move(fields);
    }
    return copy;
  }
};

// From `messages`, `conversations`, or `prompt` and `completion` of which at least one is a list.
Conversation read_conversation(const Json& record, RecordRemarks& remarks);

// The text of the record's `system`, or nothing. One that is no text is remarked on.
std::string system_text(const Json& record, RecordRemarks& remarks);

// Remarks on each key of `record` that holds a value and is not among `used`.
void remark_other_keys(const Json& record, const std::vector<std::string_view>& used, RecordRemarks& remarks);

}  // namespace weft::text
