#include "data/records/record_marks.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/records/exchanges.hpp"

namespace weft::data {
namespace {

// Beside a plain text such a key is its class, as in sentiment data.
constexpr std::string_view kAnswerMarks[] = {"label",   "kto_tag",    "desirable", "accepted",
                                             "correct", "is_correct", "chosen",    "rejected"};
constexpr std::string_view kRecordMarks[] = {"weight", "train", "training", "skip", "ignore", "exclude"};
constexpr std::string_view kUnwantedIfTrue[] = {"rejected", "skip", "ignore", "exclude"};

// A CSV file has only strings.
std::optional<bool> truth_of(const Json& value) {
  if (value.is_bool()) return value.as_bool();
  if (!value.is_number() && !value.is_string()) return {};
  const std::string word = folded(value.is_string() ? value.as_string() : value.dump());
  if (const std::optional<double> number = parse_number<double>(word))
    return number == 0 || number == -1 || number == 1 ? std::optional(number == 1) : std::nullopt;
  // Spreadsheets write their own language's word.
  if (is_among(word,
               {"false", "falsch", "faux", "falso", "no", "bad", "rejected", "undesirable", "incorrect"}))
    return false;
  if (is_among(word, {"true", "wahr", "vrai", "verdadero", "vero", "yes", "good", "chosen", "desirable",
                      "correct"}))
    return true;
  return {};
}

// Of a string, a message or a list of messages.
Json last_answer(const Json& value) {
  if (value.is_array()) return value.size() > 0 ? last_answer(value.items().back()) : Json();
  if (value.is_object()) return value[value.has("value") ? "value" : "content"];
  return value;
}

// A pair's side may be the whole dialogue as one string, and be spaced otherwise.
bool ends_with_answer(const Json& side, const Json& answer) {
  const Json last = last_answer(side);
  if (!last.is_string() || !answer.is_string()) return last == answer;
  const auto squeezed = [](std::string text) {
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n' || letter == '\r'; });
    return text;
  };
  const std::string whole = squeezed(last.as_string()), end = squeezed(answer.as_string());
  return whole == end || whole.ends_with(":" + end);
}

std::string obey_preference(Json& record) {
  if (!record.has("rejected") || record.has("input_ids")) return {};
  const char* key = record.has("messages")        ? "messages"
                    : record.has("conversations") ? "conversations"
                                                  : "completion";
  const Json turns = record[key], answer = last_answer(turns);
  if (record.has("chosen") && ends_with_answer(record["chosen"], answer)) {
    record.erase("chosen");
    return {};
  }
  if (ends_with_answer(record["rejected"], answer))
    return "left out, since the answer is the \"rejected\" one";
  const Json last = turns.is_array() && turns.size() > 0 ? turns.items().back() : Json();
  const Json role = last.is_object() ? last[last.has("from") ? "from" : "role"] : Json();
  if (!record.has("chosen") || (role != Json("user") && role != Json("human"))) return {};
  refuse(
      "this is a preference pair, which weft train reads with train.objective = \"dpo\"; to learn the chosen "
      "answers, set data.columns or --columns to "
      "prompt={},output=chosen",
      key);
}

// Beside its partner, "rejected" holds an answer, which may well be "no".
bool is_side_of_pair(const Json& record, const std::string& key) {
  if (record[key].is_bool() || (key != "chosen" && key != "rejected")) return false;
  const bool spells_truth =
      record[key].is_string() && is_among(folded(record.get_string(key)), {"true", "false"});
  return !spells_truth && (record[key].is_string() || (record.has("chosen") && record.has("rejected")));
}

}  // namespace

std::string obey_marks(Json& record, bool is_conversation) {
  for (const std::string& key : record.keys()) {
    if (!is_mark_key(key) || is_side_of_pair(record, key)) continue;
    const std::string mark = folded(key);
    if (is_among(mark, kAnswerMarks) && !is_conversation && !has_exchange(record)) continue;
    const std::optional<bool> truth = truth_of(record[key]);
    if (truth == is_among(mark, kUnwantedIfTrue)) {
      return fmt::format("left out, since \"{}\" is {}{}", mark, *truth,
                         key == "label" && !record[key].is_bool()
                             ? "; if that is a class, set data.columns or --columns to label=none"
                             : "");
    }
    if (truth) record.erase(key);
  }
  return is_conversation ? obey_preference(record) : "";
}

bool is_mark_key(std::string_view key) {
  const std::string mark = folded(key);
  return is_among(mark, kAnswerMarks) || is_among(mark, kRecordMarks);
}

}  // namespace weft::data
