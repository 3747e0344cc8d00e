// Building the chain of steps from tokenizer.json, and driving a text through it.
#include "io/text/pipeline.hpp"

#include <deque>

#include "core/error.hpp"
#include "core/text.hpp"
#include "io/text/unicode.hpp"

namespace weft {
namespace {

constexpr size_t kMaxWordBytes = size_t{32} << 20;
constexpr size_t kMaxSteps = 64;

void check_word_size(size_t bytes, std::string_view origin) {
  if (bytes <= kMaxWordBytes) return;
  refuse("{} has a word or a run of white space longer than {}; break it up, or use the \"bytes\" tokenizer",
         origin, format_bytes(kMaxWordBytes));
}

// One step at work, with the text that it has held back.
class Link final : public PieceSink {
 public:
  Link(const Step& step, PieceSink& next, std::string_view origin)
      : step_(step), next_(next), origin_(origin) {}

  void text(std::string_view part, bool ends_piece) override {
    if (!held_.empty()) {
      held_ += part;
      // Trying again only once the text has doubled keeps a long word from costing quadratic time.
      if (!ends_piece && held_.size() < retry_bytes_) return;
      part = held_;
    }
    if (part.empty() && starts_) return;
    const size_t consumed = step_.apply({part, starts_, ends_piece}, next_);
    starts_ = ends_piece || (starts_ && consumed == 0);
    held_ = std::string(part.substr(consumed));
    retry_bytes_ = 2 * held_.size();
    check_word_size(held_.size(), origin_);
  }

  void token(int32_t id) override { next_.token(id); }

 private:
  const Step& step_;
  PieceSink& next_;
  std::string_view origin_;
  std::string held_;
  size_t retry_bytes_ = 0;
  bool starts_ = true;
};

// The end of the chain, where each piece is a word for the model.
class Words final : public PieceSink {
 public:
  Words(const Bpe& model, std::vector<int32_t>& ids, std::string_view origin)
      : model_(model), ids_(ids), origin_(origin) {}

  void text(std::string_view part, bool ends_piece) override {
    check_word_size(word_.size() + part.size(), origin_);
    if (!ends_piece || !word_.empty()) part = word_ += part;
    if (!ends_piece || part.empty()) return;
    encode(part);
    word_.clear();
  }

  void token(int32_t id) override { ids_.push_back(id); }

 private:
  static constexpr size_t kCachedWords = 1 << 18;
  static constexpr size_t kLongestCachedBytes = 64;

  void encode(std::string_view word) {
    if (word.size() > kLongestCachedBytes) return model_.encode_word(word, ids_);
    auto found = cache_.find(word);
    if (found == cache_.end()) {
      if (cache_.size() == kCachedWords) cache_.clear();
      found = cache_.try_emplace(std::string(word)).first;
      model_.encode_word(word, found->second);
    }
    for (const int32_t id : found->second) ids_.push_back(id);
  }

  const Bpe& model_;
  std::vector<int32_t>& ids_;
  std::string_view origin_;
  std::string word_;
  TextMap<std::vector<int32_t>> cache_;
};

// Keeps a normalizer's output.
struct Collector final : PieceSink {
  std::string result;
  void text(std::string_view part, bool /*ends_piece*/) override { result += part; }
  void token(int32_t /*id*/) override {}
};

std::string normalize(std::string text, const Steps& normalizer) {
  for (const auto& step : normalizer) {
    Collector collector;
    step->apply({text, true, true}, collector);
    text = std::move(collector.result);
  }
  return text;
}

size_t valid_utf8_bytes(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const int bytes = (text[at] & 0x80) == 0 ? 1 : first_character(text.substr(at)).bytes;
    if (bytes == 0) break;
    at += bytes;
  }
  return at;
}

}  // namespace

Pipeline::Pipeline(const Json& tokenizer) : model_(tokenizer.at("model")) {
  for (const char* key : {"truncation", "padding"}) {
    if (tokenizer.has(key)) refuse("{} is not supported; set it to null", tokenizer[key].where());
  }
  for (const auto& [spelling, id] : model_.vocabulary())
    set_bytes(id, spelled_bytes(spelling).value_or(spelling));
  read_added_tokens(tokenizer);
  add_pre_tokenizer(tokenizer["pre_tokenizer"], steps_);
  if (steps_.size() > kMaxSteps) {
    refuse("{} has {} steps before its model; the limit is {}", tokenizer.where(), steps_.size(), kMaxSteps);
  }
  read_post_processor(tokenizer["post_processor"]);
  const Json decoder = tokenizer["decoder"];
  if (const std::string type = decoder.get_string("type", "ByteLevel"); type != "ByteLevel") {
    refuse("{} is {}, which is not supported; ByteLevel is", decoder.where(), type);
  }
}

void Pipeline::set_bytes(int32_t id, std::string bytes) {
  if (id >= vocab_size()) bytes_of_id_.resize(id + 1);
  bytes_of_id_[id] = std::move(bytes);
}

// Some added tokens are found before the normalizer and the others after it, so this adds all three steps.
void Pipeline::read_added_tokens(const Json& tokenizer) {
  Steps normalizer;
  add_normalizer(tokenizer["normalizer"], normalizer);
  std::vector<AddedToken> raw;
  std::vector<AddedToken> normalized;
  auto next_id = static_cast<int32_t>(model_.vocabulary().size());
  for (const Json& token : tokenizer["added_tokens"].items()) {
    for (const char* key : {"single_word", "lstrip", "rstrip"}) {
      if (token.get_bool(key, false)) refuse("{} is not supported unless false", token[key].where());
    }
    const std::string content = token.get_string("content");
    if (content.empty() || added_.contains(content)) continue;
    // `tokenizers` numbers new tokens in order, whatever ids the file gives them.
    const std::optional<int32_t> known = model_.find(content);
    const int32_t id = known ? *known : next_id++;
    added_[content] = id;
    set_bytes(id, content);
    if (token.get_bool("normalized", !token.get_bool("special", false))) {
      normalized.push_back({normalize(content, normalizer), id});
    } else {
      raw.push_back({content, id});
    }
  }
  add_token_finder(std::move(raw), steps_);
  for (auto& step : normalizer) steps_.push_back(std::move(step));
  add_token_finder(std::move(normalized), steps_);
}

void Pipeline::read_post_processor(const Json& processor) {
  if (processor.is_null()) return;
  const std::string type = processor.get_string("type");
  if (type == "Sequence") {
    for (const Json& item : processor.at("processors").items()) read_post_processor(item);
  } else if (type == "TemplateProcessing") {
    read_template(processor);
  } else if (type != "ByteLevel") {  // ByteLevel changes only offsets.
    refuse("{} is {}, which is not supported; ByteLevel, TemplateProcessing and Sequence are",
           processor.where(), type);
  }
}

void Pipeline::read_template(const Json& processor) {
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

void Pipeline::encode(const Tokenizer::TextSource& source, std::string_view origin, int64_t first_byte,
                      const Tokenizer::IdSink& sink) const {
  std::vector<int32_t> ids = ids_before_;
  Words words(model_, ids, origin);
  std::deque<Link> links;
  PieceSink* chain = &words;
  for (size_t i = steps_.size(); i-- > 0;) chain = &links.emplace_back(*steps_[i], *chain, origin);

  constexpr size_t kLongestCharacterBytes = 4;
  std::string text;  // Between rounds: the start of a character that the source has cut.
  int64_t offset = first_byte;
  for (bool ended = false; !ended;) {
    const std::string_view more = source();
    ended = more.empty();
    text += more;
    const size_t valid = valid_utf8_bytes(text);
    offset += static_cast<int64_t>(valid);
    if (text.size() - valid >= (ended ? 1 : kLongestCharacterBytes)) {
      refuse("{} is not valid UTF-8 at byte offset {} (0x{:02x}); convert it, or use the \"bytes\" tokenizer",
             origin, offset, static_cast<uint8_t>(text[valid]));
    }
    chain->text(std::string_view(text).substr(0, valid), ended);
    text.erase(0, valid);
    if (ended) ids.insert(ids.end(), ids_after_.begin(), ids_after_.end());
    sink(ids);
    ids.clear();
  }
}

std::string Pipeline::decode(std::span<const int32_t> ids) const {
  std::string bytes;
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab_size()) bytes += bytes_of_id_[id];
  }
  return bytes;
}

std::optional<int32_t> Pipeline::find(std::string_view token) const {
  const auto added = added_.find(token);
  return added == added_.end() ? model_.find(token) : added->second;
}

std::optional<std::string> Pipeline::added_content(int32_t id) const {
  for (const auto& [content, added_id] : added_) {
    if (added_id == id) return content;
  }
  return std::nullopt;
}

}  // namespace weft
