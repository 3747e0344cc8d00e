// Building the chain of steps from tokenizer.json, and checking a text on its way in.
#include "text/tokenizer/bpe_rules.hpp"

#include "base/error.hpp"
#include "text/tokenizer/chain.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

constexpr size_t kMaxSteps = 64;
constexpr size_t kMaxGrowth = 1024;

void check_steps(const Steps& steps, const Json& tokenizer) {
  if (steps.size() > kMaxSteps) {
    refuse("{} has {} steps before its model; the limit is {}", tokenizer.where(), steps.size(), kMaxSteps);
  }
  size_t growth = 1;
  for (const auto& step : steps) {
    growth *= step->growth();
    if (growth > kMaxGrowth) {
      refuse("{} has Replace or Prepend steps that could make a text over {} times as long",
             tokenizer.where(), kMaxGrowth);
    }
  }
}

// Keeps a normalizer's output.
struct Collector final : PieceSink {
  std::string result;
  void text(std::string_view part, bool /*ends_piece*/) override { result += part; }
  void token(int32_t /*id*/, size_t /*bytes*/) override {}
};

std::string normalize(std::string text, const Steps& normalizer) {
  for (const auto& step : normalizer) {
    Collector collector;
    int memory = 0;
    step->apply({text, true, true, true, memory}, collector);
    text = std::move(collector.result);
  }
  return text;
}

[[noreturn]] void refuse_invalid_utf8(std::string_view origin, int64_t offset, char byte) {
  refuse("{} is not valid UTF-8 at byte offset {} (0x{:02x}); convert it, or use the \"bytes\" tokenizer",
         origin, offset, static_cast<uint8_t>(byte));
}

void check_whole_utf8(std::string_view text, std::string_view origin) {
  const size_t valid = valid_utf8_bytes(text);
  if (valid < text.size()) refuse_invalid_utf8(origin, static_cast<int64_t>(valid), text[valid]);
}

}  // namespace

BpeRules::BpeRules(const Json& tokenizer)
    : model_(tokenizer.at("model"), has_byte_level(tokenizer["pre_tokenizer"])),
      decoder_(tokenizer["decoder"], model_.byte_level()) {
  for (const auto& [spelling, id] : model_.vocabulary()) set_spelling(id, spelling);
  read_added_tokens(tokenizer);
  add_pre_tokenizer(tokenizer["pre_tokenizer"], tokenizer["normalizer"], steps_);
  check_steps(steps_, tokenizer);
  read_post_processor(tokenizer["post_processor"]);
}

void BpeRules::set_spelling(int32_t id, const std::string& spelling) {
  if (id >= vocab_size()) spellings_.resize(id + 1);
  spellings_[id] = spelling;
}

// Some added tokens are found before the normalizer and the others after it, so this adds all three steps.
void BpeRules::read_added_tokens(const Json& tokenizer) {
  Steps normalizer;
  add_normalizer(tokenizer["normalizer"], normalizer);
  check_steps(normalizer, tokenizer);
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  auto next_id = static_cast<int32_t>(model_.vocabulary().size());
  for (const Json& token : tokenizer["added_tokens"].items()) {
    const std::string content = token.get_string("content");
    if (content.empty() || added_.contains(content)) continue;
    // `tokenizers` numbers new tokens in order, whatever ids the file gives them.
    const std::optional<int32_t> known = model_.find(content);
    const int32_t id = known ? *known : next_id++;
    added_[content] = id;
    const bool is_normalized = token.get_bool("normalized", !token.get_bool("special", false));
    AddedToken added{.content = is_normalized ? normalize(content, normalizer) : content,
                     .id = id,
                     .single_word = token.get_bool("single_word", false),
                     .lstrip = token.get_bool("lstrip", false),
                     .rstrip = token.get_bool("rstrip", false),
                     .where = token.where()};
    if (added.content.empty()) refuse("{} is empty once normalized", added.where);
    set_spelling(id, added.content);
    added_ids_.insert(id);
    (is_normalized ? normalized : raw).push_back(std::move(added));
  }
  add_token_finder(std::move(raw), steps_);
  for (auto& step : normalizer) steps_.push_back(std::move(step));
  add_token_finder(std::move(normalized), steps_);
}

void BpeRules::read_post_processor(const Json& processor) {
  for (const Json& item : sequence_members(processor, "processors")) {
    const std::string type = item.get_string("type");
    if (type == "TemplateProcessing") {
      read_template(item);
    } else if (type != "ByteLevel") {  // ByteLevel changes only offsets.
      refuse("{} is {}, which is not supported; ByteLevel, TemplateProcessing and Sequence are", item.where(),
             type);
    }
  }
}

void BpeRules::read_template(const Json& processor) {
  if (!ids_before_.empty() || !ids_after_.empty()) {
    refuse("{} is a second TemplateProcessing; only one is supported", processor.where());
  }
  int texts = 0;
  for (const Json& item : processor.at("single").items()) {
    if (item.has("Sequence")) {
      ++texts;
      continue;
    }
    const Json token = processor.at("special_tokens").at(item.at("SpecialToken").get_string("id"));
    for (const Json& entry : token.at("ids").items()) {
      const int64_t id = entry.as_int();
      if (id < 0 || id >= vocab_size()) {
        refuse("{} is {}, outside the vocabulary of {}", entry.where(), id, vocab_size());
      }
      (texts == 0 ? ids_before_ : ids_after_).push_back(static_cast<int32_t>(id));
    }
  }
  if (texts != 1)
    refuse("{} holds the text {} times; only once is supported", processor["single"].where(), texts);
}

void BpeRules::encode_stream(const TextSource& source, std::string_view origin, int64_t first_byte,
                             const IdSink& sink) const {
  std::vector<int32_t> ids = ids_before_;
  Chain chain(steps_, model_, origin, ids);

  std::string text;  // Between rounds: the start of a character that the source has cut.
  int64_t offset = first_byte;
  for (bool ended = false; !ended;) {
    const std::string_view more = source();
    ended = more.empty();
    text += more;
    const size_t valid = valid_utf8_bytes(text);
    offset += static_cast<int64_t>(valid);
    if (text.size() - valid >= (ended ? 1 : kLongestCharacterBytes)) {
      refuse_invalid_utf8(origin, offset, text[valid]);
    }
    chain.feed(std::string_view(text).substr(0, valid), ended);
    text.erase(0, valid);
    if (ended) ids.insert(ids.end(), ids_after_.begin(), ids_after_.end());
    sink(ids);
    ids.clear();
  }
}

std::vector<int32_t> BpeRules::encode_between(std::span<const int32_t> before, std::string_view text,
                                              std::span<const int32_t> after, std::string_view origin) const {
  check_whole_utf8(text, origin);
  constexpr size_t kUsualTokenBytes = 3;
  std::vector<int32_t> ids;
  ids.reserve(text.size() / kUsualTokenBytes + before.size() + after.size() + 1);
  ids.assign(before.begin(), before.end());
  Chain(steps_, model_, origin, ids).feed(text, true);
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

IdsWithOffsets BpeRules::encode_with_offsets(std::string_view text, std::string_view origin) const {
  check_whole_utf8(text, origin);
  return trace_chain(steps_, model_, text, origin);
}

std::string BpeRules::spell(std::span<const int32_t> ids, bool opens_text) const {
  std::string bytes;
  bool first = opens_text;
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocab_size()) continue;
    const std::string& spelling = spellings_[id];
    // Added tokens are plain text, not spelled in the byte alphabet.
    bytes += model_.byte_level() && added_ids_.contains(id) ? spelling : decoder_.bytes(spelling, first);
    first = false;
  }
  if (opens_text) decoder_.strip_start(bytes);
  return bytes;
}

std::optional<int32_t> BpeRules::id_of(std::string_view token) const {
  const auto added = added_.find(token);
  return added == added_.end() ? model_.find(token) : added->second;
}

std::optional<std::string> BpeRules::added_content(int32_t id) const {
  for (const auto& [content, added_id] : added_) {
    if (added_id == id) return content;
  }
  return std::nullopt;
}

}  // namespace weft::text
