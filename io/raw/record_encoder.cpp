#include "io/raw/record_encoder.hpp"

#include <array>

#include "core/error.hpp"
#include "io/chat/chat_encoder.hpp"
#include "io/corpus/megatron_writer.hpp"
#include "io/raw/text_file.hpp"

namespace weft {
namespace {

// Change this whenever the same input and settings come to give other tokens, or other parts.
constexpr int kEncodingVersion = 1;
constexpr std::string_view kKeepApart = "text and conversations need token files of their own";

std::string list_keys(const Json& record) {
  constexpr size_t kMostKeys = 12;
  std::vector<std::string> keys = record.keys();
  if (keys.empty()) return "none";
  if (keys.size() > kMostKeys) keys.resize(kMostKeys);
  std::string list;
  for (const std::string& key : keys) list += fmt::format("{}\"{:.40}\"", list.empty() ? "" : ", ", key);
  return list;
}

}  // namespace

RecordEncoder::RecordEncoder(const Tokenizer& tokenizer, EncodingSettings settings, bool conversations)
    : tokenizer_(tokenizer),
      settings_(std::move(settings)),
      field_(settings_.text_field()),
      largest_id_(static_cast<int32_t>(tokenizer.vocab_size() - 1)) {
  if (conversations) chat_ = std::make_unique<ChatEncoder>(tokenizer, settings_.chat_template);
}

RecordEncoder::~RecordEncoder() = default;

void RecordEncoder::add_record(const RawFile& file, const Record& record, TokenBlock& block) const {
  use_record(file, record,
             [&](const Json& object) { chat_ ? add_conversation(object, block) : add_text(object, block); });
}

void RecordEncoder::add_text(const Json& record, TokenBlock& block) const {
  const Json text = record[field_];
  if (text.is_null()) {
    if (record.has_null(field_)) refuse("\"{}\" is null; give it a string, or remove the record", field_);
    if (settings_.field.empty() && is_conversation(record)) {
      refuse("this is a conversation, but the input began with text; {}", kKeepApart);
    }
    refuse("the record has no \"{}\" (its keys: {}); `weft tokenize --field KEY` reads another key", field_,
           list_keys(record));
  }
  pack_tokens(tokenizer_.encode(text.as_string()), largest_id_, block.tokens);
  end_text(block);
}

void RecordEncoder::add_conversation(const Json& record, TokenBlock& block) const {
  if (!is_conversation(record)) {
    refuse("the input began with conversations, but this record is none (its keys: {}); {}",
           list_keys(record), kKeepApart);
  }
  const auto [ids, scored, remarks] = chat_->encode(record);
  pack_tokens(ids, largest_id_, block.tokens);
  block.loss.append(scored.begin(), scored.end());
  block.ends.push_back(std::ssize(block.tokens));
}

void RecordEncoder::add_text_file(const RawFile& file, TokenBlock& block, const ByteMeter& meter,
                                  const std::function<void()>& drain) const {
  if (chat_) refuse("{} is text, but the input began with conversations; {}", file.name(), kKeepApart);
  const auto take = [&](std::span<const int32_t> ids) {
    pack_tokens(ids, largest_id_, block.tokens);
    drain();
  };
  encode_file(file, tokenizer_, take, meter);
  end_text(block);
}

void RecordEncoder::end_text(TokenBlock& block) const {
  if (settings_.end_token) pack_tokens(std::array{*settings_.end_token}, largest_id_, block.tokens);
  block.ends.push_back(std::ssize(block.tokens));
}

std::string RecordEncoder::fingerprint() const {
  return Digest()
      .add(fmt::format("{} {} {} {} {}", kEncodingVersion, tokenizer_.fingerprint(),
                       settings_.end_token.value_or(-1), chat_ ? chat_->fingerprint() : "text", field_))
      .hex();
}

TokenFileInfo RecordEncoder::info(std::string tokenizer_name) const {
  TokenFileInfo result = token_info_for(tokenizer_, std::move(tokenizer_name));
  if (!chat_) return result;
  result.conversations = true;
  result.end_of_turn = chat_->end_of_turn();
  result.chat_template = chat_->template_text();
  return result;
}

}  // namespace weft
