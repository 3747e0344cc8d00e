#include "io/raw/record_marks.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/error.hpp"
#include "io/raw/record_shape.hpp"

namespace weft {
namespace {

struct RecordMark {
  std::string_view key;
  bool unwanted_if;
  bool judges_answer;  // Beside a plain text such a key is its class, as in sentiment data.
};

constexpr auto kRecordMarks = std::to_array<RecordMark>({{"label", false, true},
                                                         {"kto_tag", false, true},
                                                         {"desirable", false, true},
                                                         {"accepted", false, true},
                                                         {"correct", false, true},
                                                         {"is_correct", false, true},
                                                         {"chosen", false, true},
                                                         {"rejected", true, true},
                                                         {"weight", false, false},
                                                         {"train", false, false},
                                                         {"training", false, false},
                                                         {"skip", true, false},
                                                         {"ignore", true, false},
                                                         {"exclude", true, false}});

const RecordMark* mark_named(std::string_view key) {
  const auto* mark = std::ranges::find(kRecordMarks, folded(key), &RecordMark::key);
  return mark == kRecordMarks.end() ? nullptr : mark;
}

// A CSV file has only strings.
std::optional<bool> truth_of(const Json& value) {
  if (value.is_bool()) return value.as_bool();
  if (!value.is_number() && !value.is_string()) return {};
  const std::string word = folded(value.is_string() ? value.as_string() : value.dump());
  for (const char* no : {"false", "0", "0.0", "-1", "no", "bad", "rejected", "undesirable", "incorrect"}) {
    if (word == no) return false;
  }
  for (const char* yes : {"true", "1", "1.0", "yes", "good", "chosen", "desirable", "correct"}) {
    if (word == yes) return true;
  }
  return {};
}

// Of a string, a message or a list of messages.
Json last_answer(const Json& value) {
  if (value.is_array()) return value.size() > 0 ? last_answer(value.items().back()) : Json();
  if (value.is_object()) return value[value.has("value") ? "value" : "content"];
  return value;
}

std::string obey_preference(Json& record) {
  if (!record.has("rejected") || record.has("input_ids")) return {};
  const Json answer = last_answer(record[record.has("messages")        ? "messages"
                                         : record.has("conversations") ? "conversations"
                                                                       : "completion"]);
  if (record.has("chosen") && answer == last_answer(record["chosen"])) {
    record.erase("chosen");
    return {};
  }
  if (answer == last_answer(record["rejected"])) return "left out, since the answer is the \"rejected\" one";
  if (!record.has("chosen")) return {};
  refuse(
      "this is a preference pair, and its conversation ends with neither \"chosen\" nor \"rejected\"; to "
      "learn "
      "the chosen answers, set data.columns or --columns to prompt={},output=chosen",
      record.has("messages")        ? "messages"
      : record.has("conversations") ? "conversations"
                                    : "prompt");
}

}  // namespace

std::string obey_marks(Json& record, bool is_conversation) {
  const bool is_pair = record.has("chosen") && record.has("rejected") && !record["chosen"].is_bool();
  for (const std::string& key : record.keys()) {
    const RecordMark* mark = mark_named(key);
    if (mark == nullptr || (mark->judges_answer && !is_conversation)) continue;
    if ((mark->key == "chosen" || mark->key == "rejected") && (is_pair || record[key].is_string())) continue;
    const std::optional<bool> truth = truth_of(record[key]);
    if (truth == mark->unwanted_if) return fmt::format("left out, since \"{}\" is {}", mark->key, *truth);
    if (truth) record.erase(key);
  }
  return is_conversation ? obey_preference(record) : "";
}

bool is_mark_key(std::string_view key) { return mark_named(key) != nullptr; }

}  // namespace weft
