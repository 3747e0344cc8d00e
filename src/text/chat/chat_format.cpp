#include "text/chat/chat_format.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/chat/fitting.hpp"
#include "text/chat/message.hpp"
#include "text/chat/turn_shape.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text {
namespace {

// The tokens of a text, and their loss mask.
class TokenMarks {
 public:
  TokenMarks(std::string_view text, const Tokenizer& tokenizer)
      : text_(text),
        tokenizer_(&tokenizer),
        tokens_(tokenizer.encode_with_offsets(text, "the conversation")),
        loss_mask_(tokens_.ids.size(), 0) {}

  // Sets the mark of each token that has a byte in `span`.
  void set(Span span, bool has_loss) {
    if (span.end <= span.begin) return;
    const size_t end = std::min(token_at(span.end - 1) + 1, loss_mask_.size());
    for (size_t at = token_at(span.begin); at < end; ++at) loss_mask_[at] = has_loss ? 1 : 0;
  }

  bool marker_ends_at(size_t end) const { return end > 0 && is_marker_token(token_at(end - 1)); }

  // If a marker follows the white space at `begin`, the end of its first byte.
  std::optional<size_t> marker_after(size_t begin) const {
    const size_t next = text_.size() - jinja::strip_left(text_.substr(begin)).size();
    return is_marker_token(token_at(next)) ? std::optional(next + 1) : std::nullopt;
  }

  MaskedIds finish(RecordRemarks remarks) && {
    return {std::move(tokens_.ids), std::move(loss_mask_), std::move(remarks)};
  }

 private:
  size_t token_at(size_t byte) const {
    return std::ranges::upper_bound(tokens_.ends, byte) - tokens_.ends.begin();
  }
  bool is_marker_token(size_t at) const {
    return at < tokens_.ids.size() && is_marker(*tokenizer_, tokens_.ids[at]);
  }

  std::string_view text_;
  const Tokenizer* tokenizer_;
  IdsWithOffsets tokens_;
  std::vector<uint8_t> loss_mask_;
};

// Some templates make one turn of the answers that stand in a row.
std::optional<Span> joined_turn(const ChatTemplate& chat, const FittedConversation& fitted, size_t message) {
  const Conversation& conversation = fitted.conversation;
  const auto is_answer = [&](size_t at) { return role_of(conversation.message(at)) == "assistant"; };
  size_t first = message, end = message + 1;
  while (first > 0 && is_answer(first - 1)) --first;
  while (end < conversation.messages.size() && is_answer(end)) ++end;
  const std::optional<Span> turn = added_by(chat, conversation, fitted.whole, first, end);
  for (size_t at = first; turn && at < end; ++at) {
    if (!std::ranges::binary_search(conversation.answers, at))
      refuse(
          "the chat template joins answers that stand in a row, so they cannot be masked apart; train on all "
          "or "
          "none");
  }
  return turn;
}

bool opens_conversation(const Conversation& conversation, size_t message) {
  for (size_t at = 0; at < message; ++at) {
    const std::string& role = role_of(conversation.message(at));
    if (role == "user" || role == "assistant") return false;
  }
  return true;
}

Span turn_of(const ChatTemplate& chat, const FittedConversation& fitted, size_t message) {
  if (const auto turn = find_turn(chat, fitted.conversation, fitted.whole, message)) return *turn;
  if (const auto turn = joined_turn(chat, fitted, message)) return *turn;
  if (fitted.conversation.messages.size() > kMaxMessagesWithoutLoop) {
    chat.refuse_because(
        fmt::format("it does not write each turn in a loop over the messages, which limits a "
                    "conversation to {} of them",
                    kMaxMessagesWithoutLoop));
  }
  chat.refuse_because(
      "it neither writes each turn in a loop over the messages nor keeps earlier turns as they are");
}

// Where in its turn the assistant begins to speak.
size_t answer_begin(const ChatTemplate& chat, const TurnShape& shape, const FittedConversation& fitted,
                    size_t message, Span span) {
  const auto& [conversation, whole] = fitted;
  const std::string_view turn = text_of(whole.text, span);
  // A first turn may have the start token before its header, and a tool call may have a header of its own.
  const Value* start = chat.special_tokens().find("bos_token");
  const size_t at = turn.substr(0, shape.header.size() + (start != nullptr ? start->as_text().size() : 0))
                        .find(shape.header);
  const size_t begin = span.begin + (at != std::string_view::npos ? at + shape.header.size()
                                                                  : shared_prefix_bytes(turn, shape.header));
  if (message == conversation.answers.front() && opens_conversation(conversation, message))
    return std::clamp(opening_header_end(chat, shape, fitted, message, span.begin), begin, span.end);
  // After a tool's result the turn may open with the marker that closes the results, which the prompt has
  // too.
  const bool lacks_header = at == std::string_view::npos || shape.header.empty();
  const bool follows_result = message > 0 && is_tool_result(conversation.message(message - 1));
  if (!shape.header_holds_question && !(lacks_header && follows_result)) return begin;
  if (conversation.messages.size() > kMaxMessagesWithoutLoop) {
    if (!shape.header_holds_question) return begin;
    chat.refuse_because(fmt::format(
        "it writes questions in the turns of their answers, which limits a conversation to {} messages",
        kMaxMessagesWithoutLoop));
  }
  const std::optional<Rendering> prompt = chat.probe(conversation, message, true);
  return prompt ? std::clamp(shared_prefix_bytes(prompt->text, whole.text), begin, span.end) : begin;
}

size_t scored_end(std::string_view text, Span answer, const TurnShape& shape) {
  const std::string_view inside = text_of(text, answer);
  // Only the tail is searched, since the content may quote the ending.
  const size_t tail = inside.size() - std::min(inside.size(), shape.ending.size() + shape.trailer_bytes);
  if (const size_t at = inside.substr(tail).rfind(shape.ending); at != std::string_view::npos) {
    return answer.begin + tail + at + shape.ending.size();
  }
  const std::string_view next = jinja::strip_left(text.substr(answer.end));
  if (next.starts_with(shape.ending)) return text.size() - next.size() + shape.ending.size();
  return answer.begin + jinja::strip_right(inside).size();  // Another marker closes it, as after a tool call.
}

// Scores an answer's text, or those parts of it that lie in {% generation %} blocks. False if none does.
bool score_text(const Rendering& whole, Span answer, const TurnShape& shape, TokenMarks& marks) {
  if (whole.generated.empty()) {
    marks.set({answer.begin, scored_end(whole.text, answer, shape)}, true);
    return true;
  }
  const auto first = std::ranges::upper_bound(whole.generated, answer.begin, {}, &Span::end);
  auto block = first;
  for (; block != whole.generated.end() && block->begin < answer.end; ++block) {
    const size_t begin = std::max(block->begin, answer.begin);
    marks.set({begin, scored_end(whole.text, {begin, block->end}, shape)}, true);
  }
  return block != first;
}

// The bytes from an answer's end to the token at which the model is to stop. Nothing if there is no such
// token.
std::optional<Span> stop_of(size_t end, const TurnShape& shape, const TokenMarks& marks) {
  const bool has_own = marks.marker_ends_at(end);
  if (!has_own || shape.ends_at_next_header) {
    if (const std::optional<size_t> next = marks.marker_after(end)) return Span{end, *next};
  }
  return has_own ? std::optional(Span{end - 1, end}) : std::nullopt;
}

}  // namespace

ChatFormat::ChatFormat(ChatTemplate chat, const Tokenizer& tokenizer)
    : chat_(std::move(chat)), tokenizer_(&tokenizer), shape_(learn_shape(chat_, tokenizer)) {}

MaskedIds ChatFormat::encode(Conversation conversation, RecordRemarks remarks) const {
  const std::optional<TurnShape> learnt =
      shape_ ? std::nullopt : learn_shape(chat_, *tokenizer_, conversation);
  const TurnShape none;
  const TurnShape& shape = shape_ ? *shape_ : learnt ? *learnt : none;
  const FittedConversation fitted =
      fit_and_render(chat_, shape.forms, std::move(conversation), false, remarks);
  if (&shape == &none && !fitted.conversation.answers.empty()) {
    turn_of(chat_, fitted, fitted.conversation.answers.back());
    chat_.refuse_because("it does not write the assistant's content in its turn");
  }
  remark_omissions(chat_, fitted, remarks);

  const Rendering& whole = fitted.whole;
  TokenMarks marks(whole.text, *tokenizer_);
  const std::vector<Span> results = results_inside_answers(chat_, shape, fitted);
  // The model has stopped for such a result, and its turn may run on into the next answer.
  const auto holds_result = [&](Span answer) {
    return std::ranges::any_of(
        results, [&](Span result) { return answer.begin <= result.begin && result.begin < answer.end; });
  };
  std::optional<size_t> last_begin;
  for (const size_t message : fitted.conversation.answers) {
    Span answer = turn_of(chat_, fitted, message);
    if (answer.size() == 0 || answer.begin == last_begin) continue;  // Left out, or joined to the last.
    last_begin = answer.begin;
    answer.begin = answer_begin(chat_, shape, fitted, message, answer);
    if (!score_text(whole, answer, shape, marks)) {
      add_remark(remarks,
                 "an answer lies outside the chat template's generation blocks, so it is not trained on");
    } else if (const auto stop = stop_of(scored_end(whole.text, answer, shape), shape, marks)) {
      marks.set(*stop, true);
    } else if (!holds_result(answer)) {
      add_remark(
          remarks,
          "the chat template puts no end-of-turn token after an answer, so the model does not learn to stop "
          "there; set data.chat_template to one that does");
    }
  }
  for (const Span& result : results) marks.set(result, false);
  return std::move(marks).finish(std::move(remarks));
}

std::string ChatFormat::write_prompt(Conversation conversation) const {
  RecordRemarks unheard;
  return fit_and_render(chat_, shape_ ? shape_->forms : ContentForms(), std::move(conversation), true,
                        unheard)
      .whole.text;
}

}  // namespace weft::text
