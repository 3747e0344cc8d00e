#include "data/tokenize/record_encoder.hpp"

#include <array>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "data/records/record_marks.hpp"
#include "data/tokenizer_fit.hpp"
#include "io/tokens/megatron_writer.hpp"
#include "io/wide_text.hpp"
#include "text/chat/message.hpp"

namespace weft::data {
namespace {

// Change this whenever the same input and settings come to give other tokens, or other parts.
constexpr int kEncodingVersion = 2;

void add_remarks(std::vector<std::string>& remarks, io::RecordPlace place, TokenBlock& block) {
  for (std::string& what : remarks) block.remarks.add({.what = std::move(what), .first = place});
}

std::string_view advice_on(const io::RawFile& file, const io::Record& record, std::string_view message) {
  const bool has_header = file.format() == io::RawFormat::csv || file.format() == io::RawFormat::tsv;
  if (has_header && contains(message, "(its keys: ")) {
    return "\nThe keys are the file's first row, so remove any title above the columns' names.";
  }
  if (contains(message, "is an object") && contains(record.json, R"({"0":)")) {
    return "\nIf pandas wrote it, use to_json(orient=\"records\").";
  }
  if (contains(record.json, "}\r{")) return "\nIts lines end with CR alone; save it with LF.";
  // A fault in the very first record is more likely one of the whole file.
  if (record.line + record.counted_from + record.item <= 2) return "";
  return "\ndata.bad_records = \"skip\", or weft tokenize --bad-records skip, counts such records and goes "
         "on.";
}

void add_skipped(std::string_view message, io::RecordPlace place, TokenBlock& block) {
  block.remarks.add({.what = std::string(kSkippedRemark), .first = place, .detail = std::string(message)});
}

// By the name alone, since the "bytes" tokenizer takes a .txt that happens to begin like gzip.
io::ByteSourcePointer open_text_bytes(const io::RawFile& file, const io::ByteMeter& meter) {
  io::ByteSourcePointer source = io::open_bytes(file, 0, meter);
  return io::has_packed_name(file.path) ? io::unpack(std::move(source), file.name()) : std::move(source);
}

bool converts_to_utf8(const io::RawFile& file) {
  try {
    const io::ByteSourcePointer source = io::as_utf8(open_text_bytes(file, {}), file.name());
    while (!source->next().empty()) continue;
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

void encode_file(const io::RawFile& file, const text::Tokenizer& tokenizer,
                 const text::Tokenizer::IdSink& sink, const io::ByteMeter& meter) {
  io::ByteSourcePointer source = open_text_bytes(file, meter);
  const std::string_view head = source->peek(4);
  const int64_t first_byte = head.starts_with(io::kUtf8Mark) ? std::ssize(io::kUtf8Mark) : 0;
  // Arbitrary bytes may begin like UTF-16 by chance.
  if (io::wide_encoding(head) == nullptr || !tokenizer.takes_any_bytes() || converts_to_utf8(file)) {
    source = io::as_utf8(std::move(source), file.name());
  }
  tokenizer.encode_stream([&] { return source->next(); }, file.name(), first_byte, sink);
}

// One text's ids, piece by piece. What apply_chat_template wrote has its start and end tokens, and gets no
// second ones.
class RecordEncoder::TextIds {
 public:
  TextIds(const RecordEncoder& encoder, TokenBlock& block, io::RecordRemarks& remarks)
      : encoder_(encoder), block_(block), remarks_(remarks) {}

  void add(std::span<const int32_t> ids) {
    for (; seen_ < 2 && !ids.empty(); ++seen_, ids = ids.subspan(1)) {
      if (seen_ == 1 && ids.front() == encoder_.added_start_) {
        remarks_.emplace_back("the text has the start token already, so none is added");
      } else {
        append(ids.first(1), seen_ == 0 && encoder_.added_start_);
      }
    }
    append(ids, false);
  }

  void finish() {
    const std::optional<int32_t>& end = encoder_.settings_.end_token;
    if (has_end_) {
      remarks_.emplace_back("the text has the end token already, so none is added");
    } else if (end) {
      io::pack_tokens(std::array{*end}, encoder_.largest_id_, block_.tokens);
    }
    block_.ends.push_back(std::ssize(block_.tokens));
  }

 private:
  void append(std::span<const int32_t> ids, bool is_added) {
    io::pack_tokens(ids, encoder_.largest_id_, block_.tokens);
    if (!encoder_.added_end_ || is_added) return;
    // Templates put a line end after their marker.
    for (; !ids.empty(); ids = ids.first(ids.size() - 1)) {
      const bool is_end = ids.back() == encoder_.added_end_;
      if (!is_end && encoder_.tokenizer_.decode(ids.last(1)).find_first_not_of(" \r\n") == std::string::npos)
        continue;
      has_end_ = is_end;
      return;
    }
  }

  const RecordEncoder& encoder_;
  TokenBlock& block_;
  io::RecordRemarks& remarks_;
  int seen_ = 0;
  bool has_end_ = false;
};

RecordEncoder::RecordEncoder(const text::Tokenizer& tokenizer, EncodingSettings settings, bool conversations)
    : tokenizer_(tokenizer),
      settings_(std::move(settings)),
      largest_id_(static_cast<int32_t>(tokenizer.vocab_size() - 1)) {
  if (conversations) {
    chat_ = std::make_unique<text::ChatEncoder>(tokenizer, settings_.chat_template);
    return;
  }
  const std::vector<int32_t> whole = tokenizer.encode("a"), bare = tokenizer.encode_bare("a");
  if (whole.empty() || bare.empty()) return;
  if (whole.front() != bare.front()) added_start_ = whole.front();
  // Another --eos may be an ordinary token, and a post-processor's own end token is not the text's.
  if (settings_.end_token == tokenizer.end_token() && whole.back() == bare.back())
    added_end_ = settings_.end_token;
}

void RecordEncoder::add_record(const io::RawFile& file, int64_t index, const io::Record& record,
                               TokenBlock& block) const {
  const io::RecordPlace place{index, record.line, record.counted_from, record.item};
  const auto use = [&](const Json& object) {
    io::RecordRemarks remarks;
    chat_ ? add_conversation(object, block, remarks) : add_text(object, block, remarks);
    add_remarks(remarks, place, block);
  };
  try {
    settings_.skips_bad_records ? use(io::parse_record(record)) : io::use_record(file, record, use);
  } catch (const InputError& error) {
    if (!settings_.skips_bad_records) refuse("{}{}", error.what(), advice_on(file, record, error.what()));
    add_skipped(io::reason_for_refusal(error), place, block);
  }
}

void RecordEncoder::add_text(const Json& record, TokenBlock& block, io::RecordRemarks& remarks) const {
  Json shaped = settings_.shape.as_text(record, remarks);
  if (shaped.size() > 1) {
    if (std::string unwanted = obey_marks(shaped, false); !unwanted.empty()) {
      remarks = {std::move(unwanted)};
      return;
    }
    for (const std::string& key : shaped.keys()) {
      if (key != "text" && shaped.has(key)) remarks.push_back(io::unused_key_remark(key));
    }
  }
  const std::string text = shaped.get_string("text");
  text::require_valid_text(text);
  const std::vector<int32_t> encoded = tokenizer_.encode(text);
  TextIds ids(*this, block, remarks);
  ids.add(encoded);
  ids.finish();
}

void RecordEncoder::add_conversation(const Json& record, TokenBlock& block,
                                     io::RecordRemarks& remarks) const {
  Json shaped = settings_.shape.as_conversation(record, remarks);
  if (std::string unwanted = obey_marks(shaped, true); !unwanted.empty()) {
    remarks = {std::move(unwanted)};
    return;
  }
  const text::MaskedIds encoded = chat_->encode(shaped);
  remarks.insert(remarks.end(), encoded.remarks.begin(), encoded.remarks.end());
  io::pack_tokens(encoded.ids, largest_id_, block.tokens);
  block.loss.append(encoded.loss_mask.begin(), encoded.loss_mask.end());
  block.ends.push_back(std::ssize(block.tokens));
}

bool RecordEncoder::add_text_file(const io::RawFile& file, int64_t index, TokenBlock& block,
                                  const io::ByteMeter& meter, const std::function<void()>& drain) const {
  const size_t before = block.tokens.size();
  try {
    if (chat_) {
      refuse(
          "{} is text, but the input began with conversations; text and conversations need token files of "
          "their own",
          file.name());
    }
    io::RecordRemarks remarks;
    TextIds ids(*this, block, remarks);
    const auto take = [&](std::span<const int32_t> more) {
      ids.add(more);
      drain();
    };
    encode_file(file, tokenizer_, take, meter);
    ids.finish();
    add_remarks(remarks, {.file = index}, block);
    return true;
  } catch (const InputError& error) {
    if (!settings_.skips_bad_records) throw;
    block.tokens.resize(before);
    add_skipped(error.what(), {.file = index}, block);
    return false;
  }
}

std::string RecordEncoder::fingerprint() const {
  Json columns = Json::object();
  for (const auto& [ours, theirs] : settings_.shape.columns()) columns.set(ours, theirs);
  if (columns.size() > 0) columns.set("", settings_.shape.may_lack_columns());
  return Digest()
      .add(fmt::format("{} {} {} {} {} {}", kEncodingVersion, tokenizer_.fingerprint(),
                       settings_.end_token.value_or(-1), chat_ ? chat_->fingerprint() : "text",
                       settings_.skips_bad_records, columns.dump()))
      .hex();
}

io::TokenFileInfo RecordEncoder::info(std::string tokenizer_name) const {
  io::TokenFileInfo result = token_info_for(tokenizer_, std::move(tokenizer_name));
  if (!chat_) return result;
  result.conversations = true;
  result.end_of_turn = chat_->end_of_turn();
  result.chat_template = chat_->template_text();
  return result;
}

}  // namespace weft::data
