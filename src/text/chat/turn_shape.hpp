// How a template opens and closes the assistant's turn, as a trial conversation shows.
#pragma once

#include <optional>
#include <string>

#include "text/chat/chat_template.hpp"
#include "text/chat/fitting.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

struct TurnShape {
  std::string header;        // "<|im_start|>assistant\n"
  std::string ending;        // "<|im_end|>"
  size_t trailer_bytes = 0;  // What may follow the ending in a turn: "\n".
  std::optional<int32_t> end_of_turn;
  bool ends_at_next_header = false;  // A turn has no closing marker, so the next turn's first token ends it.
  bool header_holds_question = false;  // The template writes a question in the turn of its answer.
  ContentForms forms;
};

// From conversations of weft's own. Nothing if the template writes none of them.
std::optional<TurnShape> learn_shape(const ChatTemplate& chat, const Tokenizer& tokenizer);
// From a record, whose answers are replaced for the trial. Nothing if the template does not write those.
std::optional<TurnShape> learn_shape(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                     const Conversation& record);

// Without a loop over the messages, each answer costs two renderings.
constexpr size_t kMaxMessagesWithoutLoop = 256;

// What the template wrote for a message. Nothing if it has no loop, and changes earlier turns.
std::optional<Span> find_turn(const ChatTemplate& chat, const Conversation& conversation,
                              const Rendering& whole, size_t message);
// What the messages from `first` to before `end` add to the text. Nothing if that changes earlier turns.
std::optional<Span> added_by(const ChatTemplate& chat, const Conversation& conversation,
                             const Rendering& whole, size_t first, size_t end);

// A template may write its own system prompt in the first pass of its loop. For an answer that no turn
// precedes, and whose own turn begins at `begin`: where the header after all that ends.
size_t opening_header_end(const ChatTemplate& chat, const TurnShape& shape, const FittedConversation& fitted,
                          size_t message, size_t begin);

// Whether a model can be made to stop at it: the end token, or a token such as <|im_end|> or [INST].
bool is_marker(const Tokenizer& tokenizer, int32_t id);

size_t shared_prefix_bytes(std::string_view a, std::string_view b);

// The parts of the answers' turns that come from tools, with what the template puts around them.
std::vector<Span> results_inside_answers(const ChatTemplate& chat, const TurnShape& shape,
                                         const FittedConversation& fitted);

}  // namespace weft::text
