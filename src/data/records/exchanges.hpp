// Questions and answers, and lists that a table has flattened, as the messages that ChatEncoder reads.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace weft::data {

using KeyList = std::span<const std::string_view>;

// Where a record has several, the first counts.
inline constexpr auto kQuestionKeys =
    std::to_array<std::string_view>({"instruction", "question", "prompt", "query", "problem", "input"});
inline constexpr auto kAnswerKeys =
    std::to_array<std::string_view>({"output", "response", "solution", "answer", "completion"});
inline constexpr auto kTurnListKeys =
    std::to_array<std::string_view>({"input_ids", "messages", "conversations", "conversation"});

// Empty if the record has none. An empty cell gives way to a full one.
std::string_view first_key(const Json& record, KeyList keys);
bool has_exchange(const Json& record);
void move_key(Json& object, std::string_view from, std::string_view to);

// A string that holds a list of messages as JSON becomes that list. Refuses one in Python's notation.
Json with_messages_parsed(const Json& cell);

// `record` must have a list of turns or an exchange. The keys that were used up are gone.
Json to_conversation(Json record, std::vector<std::string>& remarks);

}  // namespace weft::data
