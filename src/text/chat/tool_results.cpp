// Some templates write a tool's result inside the turn of the assistant that called it.
#include "text/chat/turn_shape.hpp"

#include <algorithm>

#include "text/chat/message.hpp"
#include "text/jinja/strings.hpp"

namespace weft::text {
namespace {

constexpr std::string_view kStandIn = "46170395826";
// Gemma 4 also takes results as a list of {"name", "response"} in the message that asked for them.
constexpr const char* kHeldResultsKey = "tool_responses";

// With a stand-in that the template writes as it would the result, but for the words.
Value stand_in_for(const Value& content) {
  if (!is_text_parts(content)) return kStandIn;
  Dict part = *content.list()->items.front().dict();
  part.set("text", kStandIn);
  return std::vector<Value>{std::move(part)};
}

Conversation with_stand_ins(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    if (is_tool_result(message) && message.has("content"))
      message.set("content", stand_in_for(*message.find("content")));
    const Value* held = message.find(kHeldResultsKey);
    if (held == nullptr || held->list() == nullptr) return;
    std::vector<Value> results = held->elements();
    for (Value& result : results) {
      if (result.dict() == nullptr) continue;
      Dict fields = *result.dict();
      fields.set("response", kStandIn);
      result = std::move(fields);
    }
    message.set(kHeldResultsKey, std::move(results));
  });
}

Conversation without_results(const Conversation& conversation) {
  Conversation bare = conversation.with_messages([](Dict& message) {
    message = without_entries(message, [](auto& key) { return key == kHeldResultsKey; });
  });
  std::erase_if(bare.messages, [](const Value& message) { return is_tool_result(*message.dict()); });
  return bare;
}

Conversation without_text_beside_calls(const Conversation& conversation) {
  return conversation.with_messages([](Dict& message) {
    if (!message.has("tool_calls") && !message.has(kHeldResultsKey)) return;
    const Value* content = message.find("content");
    if (content != nullptr)
      message.set("content", is_text_parts(*content) ? Value(std::vector{text_part("")}) : Value(""));
  });
}

// Where `turn` has something else for each stand-in of `pattern`. If the rest differs too, more is taken.
std::vector<Span> filled_in(std::string_view pattern, std::string_view turn) {
  const size_t first = pattern.find(kStandIn);
  if (first == std::string_view::npos) return {};
  const size_t last = pattern.rfind(kStandIn);
  const std::string_view closing = pattern.substr(last + kStandIn.size());
  size_t begin = shared_prefix_bytes(pattern.substr(0, first), turn);
  const std::string_view rest = turn.substr(begin);
  const size_t end =
      turn.size() -
      (std::mismatch(closing.rbegin(), closing.rend(), rest.rbegin(), rest.rend()).first - closing.rbegin());
  std::vector<Span> spans;
  for (size_t at = first; at != last;) {
    const size_t after = at + kStandIn.size();
    at = pattern.find(kStandIn, after);
    const std::string_view between = pattern.substr(after, at - after);
    const size_t found = jinja::find_text(turn.substr(0, end), between, begin);
    if (found == std::string_view::npos) continue;
    spans.push_back({begin, found});
    begin = found + between.size();
  }
  spans.push_back({begin, end});
  return spans;
}

// What `turn` has beyond `bare`, which is the same turn with no results, if that all lies before its ending.
std::optional<Span> appended_part(std::string_view bare, std::string_view turn, const TurnShape& shape) {
  const size_t ending = shape.ending.empty() ? std::string_view::npos : bare.rfind(shape.ending);
  const std::string_view tail = ending == std::string_view::npos ? "" : bare.substr(ending);
  const std::string_view head = bare.substr(0, bare.size() - tail.size());
  if (!turn.starts_with(head)) return std::nullopt;
  return Span{head.size(), turn.size() - (turn.substr(head.size()).ends_with(tail) ? tail.size() : 0)};
}

// For a turn in which the assistant's text follows the results. `silent` is that turn with no text, and
// `silent_bare` with no results either.
std::optional<Span> part_before_text(std::string_view silent_bare, std::string_view silent,
                                     std::string_view turn, const TurnShape& shape) {
  std::optional<Span> part = appended_part(silent_bare, silent, shape);
  if (!part) return std::nullopt;
  const std::string_view written = jinja::strip_right(text_of(silent, *part));
  if (written.ends_with(shape.ending)) part->end = part->begin + written.size() - shape.ending.size();
  return turn.starts_with(silent.substr(0, part->end)) ? part : std::nullopt;
}

// The usual case, in which each result has a turn to itself.
bool results_stand_apart(const FittedConversation& fitted) {
  size_t answer_end = 0;
  for (size_t index = 0; index < fitted.conversation.messages.size(); ++index) {
    const Dict& message = fitted.conversation.message(index);
    const std::optional<Span> turn = looped_turn(fitted.whole, index);
    if (turn && role_of(message) == "assistant") answer_end = turn->end;
    if (message.has(kHeldResultsKey)) return false;
    if (!is_tool_result(message)) continue;
    const Value* content = message.find("content");
    if (!turn || turn->begin < answer_end || content == nullptr || content->text() == nullptr ||
        jinja::find_text(text_of(fitted.whole.text, *turn), *content->text()) == std::string_view::npos) {
      return false;
    }
  }
  return true;
}

}  // namespace

std::vector<Span> results_inside_answers(const ChatTemplate& chat, const TurnShape& shape,
                                         const FittedConversation& fitted) {
  if (results_stand_apart(fitted)) return {};
  const auto& [conversation, whole] = fitted;
  const std::optional<Rendering> patterns = chat.probe(with_stand_ins(conversation));
  const std::optional<Rendering> bare = chat.probe(without_results(conversation));
  if (!patterns && !bare) chat.refuse_because("it does not show where it writes the results of tools");
  const Conversation only_calls = without_text_beside_calls(conversation);
  const std::optional<Rendering> silent = chat.probe(only_calls),
                                 silent_bare = chat.probe(without_results(only_calls));

  std::vector<Span> results;
  for (const size_t answer : conversation.answers) {
    const std::optional<Span> span = looped_turn(whole, answer);
    if (!span) continue;
    const auto turn_in = [&](const std::optional<Rendering>& other) {
      return other ? text_of(other->text, looped_turn(*other, answer).value_or(Span{})) : std::string_view();
    };
    const std::string_view turn = text_of(whole.text, *span);
    std::vector<Span> inside = filled_in(turn_in(patterns), turn);
    if ((!patterns || !inside.empty()) && !turn_in(bare).empty()) {
      std::optional<Span> appended = appended_part(turn_in(bare), turn, shape);
      if (!appended && !turn_in(silent_bare).empty())
        appended = part_before_text(turn_in(silent_bare), turn_in(silent), turn, shape);
      if (appended) inside.push_back(*appended);
    }
    for (const Span& part : inside) results.push_back({span->begin + part.begin, span->begin + part.end});
  }
  return results;
}

}  // namespace weft::text
