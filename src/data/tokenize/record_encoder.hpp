// From a record or a text file to the tokens of one document.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "data/records/record_shape.hpp"
#include "data/tokenize/tokenize_part.hpp"
#include "io/records/record_remarks.hpp"
#include "io/records/records.hpp"
#include "io/tokens/token_info.hpp"
#include "text/chat/chat_encoder.hpp"

namespace weft::data {

struct EncodingSettings {
  RecordShape shape{};
  std::optional<int32_t> end_token{};  // Follows each text.
  std::string chat_template{};         // As text::ChatEncoder takes it.
  bool skips_bad_records = false;
};

// The remark on records that data.bad_records has skipped.
constexpr std::string_view kSkippedRemark = "skipped as bad";

// Immutable, so threads may share one.
class RecordEncoder {
 public:
  RecordEncoder(const text::Tokenizer& tokenizer, EncodingSettings settings, bool conversations);

  // Each adds a document to the block, or a remark on why not. `index` stands for the file in remarks.
  void add_record(const io::RawFile& file, int64_t index, const io::Record& record, TokenBlock& block) const;
  // `drain` is called whenever the block has grown, and may empty it. False if the file was skipped as bad:
  // what was drained of it must then be dropped.
  bool add_text_file(const io::RawFile& file, int64_t index, TokenBlock& block, const io::ByteMeter& meter,
                     const std::function<void()>& drain) const;

  bool conversations() const { return chat_ != nullptr; }
  int32_t largest_id() const { return largest_id_; }
  // Changes with anything that changes the tokens.
  std::string fingerprint() const;
  io::TokenFileInfo info(std::string tokenizer_name) const;

 private:
  class TextIds;

  void add_text(const Json& record, TokenBlock& block, io::RecordRemarks& remarks) const;
  void add_conversation(const Json& record, TokenBlock& block, io::RecordRemarks& remarks) const;

  const text::Tokenizer& tokenizer_;
  EncodingSettings settings_;
  int32_t largest_id_;
  // The markers that weft adds, and that a text may hold already.
  std::optional<int32_t> added_start_, added_end_;
  std::unique_ptr<const text::ChatEncoder> chat_;
};

// Encodes a text file of any size, block by block. A UTF-8 byte-order mark is dropped, and UTF-16 with a mark
// is encoded as its UTF-8 would be.
void encode_file(const io::RawFile& file, const text::Tokenizer& tokenizer,
                 const text::Tokenizer::IdSink& sink, const io::ByteMeter& meter = {});

}  // namespace weft::data
