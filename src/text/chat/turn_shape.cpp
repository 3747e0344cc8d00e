#include "text/chat/turn_shape.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "text/chat/message.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text {
namespace {

// Digits come through `upper`, `title` and `tojson` unchanged.
constexpr std::string_view kTrialQuestion = "58120467039";
constexpr std::string_view kTrialAnswer = "73019465280";
constexpr std::string_view kTrialReasoning = "92604817351";
constexpr const char* kTrialTools = R"([{"type": "function", "function": {"name": "f", "description": "d",
    "parameters": {"type": "object", "properties": {}, "required": []}}}])";

// `with_extras`: with a system message and a tool, which some templates cannot do without.
Conversation trial_conversation(int answers, bool with_extras) {
  Json messages = Json::array();
  if (with_extras) messages.push(message_of("system", "Trial"));
  for (int answer = 0; answer < answers; ++answer) {
    messages.push(message_of("user", kTrialQuestion));
    messages.push(message_of("assistant", kTrialAnswer));
  }
  Conversation trial;
  RecordRemarks none;
  trial.add_messages(messages, true, none);
  if (with_extras) trial.variables.set("tools", Value::from_json(Json::parse(kTrialTools, "trial")));
  return trial;
}

struct Marker {
  int32_t id = 0;
  std::string text;
};

std::vector<Marker> markers_in(std::string_view text, const Tokenizer& tokenizer) {
  std::vector<Marker> markers;
  for (const int32_t id : tokenizer.encode_bare(text, "the chat template")) {
    std::string token = tokenizer.decode({&id, 1});
    if (is_marker(tokenizer, id) && contains(text, token)) markers.push_back({id, std::move(token)});
  }
  return markers;
}

// An answer may be followed by several markers, as in </answer><|im_end|>.
Marker closing_marker(const std::vector<Marker>& markers, std::string_view after_question,
                      const Tokenizer& tokenizer) {
  auto found = std::ranges::find(markers, tokenizer.end_token(), &Marker::id);
  if (found != markers.end()) return *found;
  found = std::ranges::find_if(markers, [&](const Marker& marker) {
    return jinja::strip_left(after_question).starts_with(marker.text);
  });
  return found != markers.end() ? *found : markers.front();
}

// The header is what the generation prompt supplies: the model has to write all that comes after it.
std::string header_in(std::string_view before_answer, const ChatTemplate& chat, const Conversation& trial,
                      size_t answer) {
  const std::optional<Rendering> prompted = chat.probe(trial, answer, true),
                                 plain = chat.probe(trial, answer, false);
  const std::string prompt =
      prompted && plain ? prompted->text.substr(shared_prefix_bytes(prompted->text, plain->text)) : "";
  const size_t at = prompt.empty() ? std::string_view::npos : before_answer.find(prompt);
  // A last space goes into the answer's first token.
  return std::string(before_answer.substr(
      0, at != std::string_view::npos ? at + prompt.size() : before_answer.find_last_not_of(' ') + 1));
}

// `after` is the rest of the answer's turn, and `rest` the text beyond that. `within_turn` is false if
// `after` runs on to the end of the text.
void learn_ending(std::string_view after, std::string_view rest, bool within_turn,
                  std::string_view after_question, const Tokenizer& tokenizer, TurnShape& shape) {
  std::vector<Marker> markers = markers_in(after, tokenizer);
  if (markers.empty()) {
    markers = markers_in(rest, tokenizer);
    shape.ends_at_next_header = !markers.empty() && jinja::strip_left(rest).starts_with(markers.front().text);
    if (shape.ends_at_next_header) shape.end_of_turn = markers.front().id;
    // Plain text closes the turn, or only white space does.
    const std::string_view words = jinja::strip_right(after);
    if (shape.ending.empty()) shape.ending = words.empty() ? after : words;
    return;
  }
  Marker closing = within_turn ? closing_marker(markers, after_question, tokenizer) : markers.front();
  shape.end_of_turn = closing.id;
  shape.ending = std::move(closing.text);
}

// gpt-oss closes its reasoning as it does earlier turns, so a model that stopped there would never answer.
// Gives the marker that closes the last answer instead, and nothing for other templates.
std::optional<int32_t> end_beyond_reasoning(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                            const Conversation& trial, const TurnShape& shape) {
  const std::optional<Rendering> written = chat.probe(trial.with_messages([](Dict& message) {
    if (role_of(message) != "assistant") return;
    for (const char* key : kReasoningKeys) message.set(key, kTrialReasoning);
  }));
  if (!written) return std::nullopt;
  const std::string_view text = written->text;
  const size_t answer = text.rfind(kTrialAnswer), reasoning = text.rfind(kTrialReasoning, answer);
  if (answer == std::string_view::npos || reasoning == std::string_view::npos) return std::nullopt;
  const std::string_view between = text_of(text, {reasoning, answer});
  if (contains(between, kTrialAnswer) || !contains(between, shape.ending)) return std::nullopt;
  const std::vector<Marker> markers = markers_in(text.substr(answer), tokenizer);
  return markers.empty() ? std::nullopt : std::optional(markers.front().id);
}

// The content of each of the trial's answers is kTrialAnswer.
std::optional<TurnShape> shape_in(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                  const Conversation& trial) {
  const std::optional<Rendering> whole = chat.probe(trial);
  if (!whole) return std::nullopt;
  const std::string_view text = whole->text;
  const size_t question = text.find(kTrialQuestion);
  const std::string_view after_question =
      question == std::string_view::npos ? "" : text.substr(question + kTrialQuestion.size());
  std::optional<TurnShape> shape;
  for (const size_t answer : trial.answers) {
    std::optional<Span> span = find_turn(chat, trial, *whole, answer);
    if (!span) continue;
    const bool is_last = answer + 1 == trial.messages.size();
    if (is_last) span->end = text.size();  // Some close it after their loop.
    const std::string_view turn = text_of(text, *span);
    const size_t at = turn.find(kTrialAnswer);
    if (at == std::string_view::npos) continue;
    if (!shape) shape.emplace().header = header_in(turn.substr(0, at), chat, trial, answer);
    shape->header_holds_question |= contains(turn.substr(0, at), kTrialQuestion);
    const std::string_view after = turn.substr(at + kTrialAnswer.size());
    if (!shape->end_of_turn)
      learn_ending(after, text.substr(span->end), !is_last, after_question, tokenizer, *shape);
    if (const size_t ending = after.find(shape->ending); ending != std::string_view::npos)
      shape->trailer_bytes = std::max(shape->trailer_bytes, after.size() - ending - shape->ending.size());
  }
  if (shape && shape->end_of_turn && !shape->ends_at_next_header) {
    if (const auto end = end_beyond_reasoning(chat, tokenizer, trial, *shape)) shape->end_of_turn = end;
  }
  return shape;
}

// `trial` has texts as contents.
std::optional<TurnShape> shape_in_any_form(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                           const Conversation& trial) {
  const Conversation in_parts = with_content_parts(trial);
  const std::optional<Rendering> written = chat.probe(in_parts);
  const auto holds = [&](std::string_view part) { return written && contains(written->text, part); };
  const bool takes_parts = holds(kTrialAnswer) && !holds(fmt::format("'text': '{}", kTrialAnswer)) &&
                           !holds(fmt::format("\"text\": \"{}", kTrialAnswer));
  std::optional<TurnShape> shape = shape_in(chat, tokenizer, trial);
  const bool takes_text = shape.has_value();
  if (!takes_text && takes_parts) shape = shape_in(chat, tokenizer, in_parts);
  if (shape) shape->forms = {.text = takes_text, .parts = takes_parts};
  return shape;
}

}  // namespace

std::optional<TurnShape> learn_shape(const ChatTemplate& chat, const Tokenizer& tokenizer) {
  for (const int answers : {2, 1}) {
    for (const bool with_extras : {false, true}) {
      if (auto shape = shape_in_any_form(chat, tokenizer, trial_conversation(answers, with_extras)))
        return shape;
    }
  }
  return std::nullopt;
}

std::optional<TurnShape> learn_shape(const ChatTemplate& chat, const Tokenizer& tokenizer,
                                     const Conversation& record) {
  std::vector<size_t> answers;
  Conversation trial = record.with_messages([&](Dict& message) {
    const Value* content = message.find("content");
    if (role_of(message) == "assistant") {
      for (const char* key : kReasoningKeys) {
        if (message.has(key)) message.set(key, "");
      }
      message.set("content", kTrialAnswer);
      if (!message.has("tool_calls")) answers.push_back(message.label);
    } else if (content != nullptr && is_text_parts(*content)) {
      message.set("content", joined_parts(*content));
    }
  });
  if (!answers.empty()) trial.answers = std::move(answers);
  if (trial.answers.size() > 2) trial.answers = {trial.answers.front(), trial.answers.back()};
  return shape_in_any_form(chat, tokenizer, trial);
}

std::optional<Span> find_turn(const ChatTemplate& chat, const Conversation& conversation,
                              const Rendering& whole, size_t message) {
  if (const std::optional<Span> turn = looped_turn(whole, message)) return turn;
  return added_by(chat, conversation, whole, message, message + 1);
}

std::optional<Span> added_by(const ChatTemplate& chat, const Conversation& conversation,
                             const Rendering& whole, size_t first, size_t end) {
  if (conversation.messages.size() > kMaxMessagesWithoutLoop) return std::nullopt;
  const std::optional<Rendering> before = first == 0 ? Rendering() : chat.probe(conversation, first, false);
  const std::optional<Rendering> after = chat.probe(conversation, end, false);
  if (!before || !after || !whole.text.starts_with(after->text) || !after->text.starts_with(before->text))
    return std::nullopt;
  return Span{before->text.size(), after->text.size()};
}

size_t opening_header_end(const ChatTemplate& chat, const TurnShape& shape, const FittedConversation& fitted,
                          size_t message, size_t begin) {
  // The real answer may quote the header, or have one for each of its calls.
  Conversation trial = fitted.conversation;
  Dict plain;
  plain.label = static_cast<int64_t>(message);
  plain.set("role", "assistant");
  plain.set("content", kTrialAnswer);
  trial.messages[message] = std::move(plain);
  const std::optional<Rendering> written = chat.probe(shape.forms.text ? trial : with_content_parts(trial));
  const size_t answer = written ? written->text.find(kTrialAnswer, begin) : std::string::npos;
  if (!written || answer == std::string::npos) return begin;
  const std::string_view before = text_of(written->text, {begin, answer});
  const size_t header = shape.header.empty() ? std::string_view::npos : before.rfind(shape.header);
  const size_t bytes =
      header != std::string_view::npos ? header + shape.header.size() : before.find_last_not_of(' ') + 1;
  return begin +
         shared_prefix_bytes(before.substr(0, bytes), std::string_view(fitted.whole.text).substr(begin));
}

bool is_marker(const Tokenizer& tokenizer, int32_t id) {
  if (id == tokenizer.end_token()) return true;
  const std::string token = tokenizer.decode({&id, 1});
  if (tokenizer.is_added(id)) return !jinja::strip_left(token).empty();
  return token.size() > 2 && ((token.starts_with('<') && token.ends_with('>')) ||
                              (token.starts_with('[') && token.ends_with(']')));
}

size_t shared_prefix_bytes(std::string_view a, std::string_view b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace weft::text
