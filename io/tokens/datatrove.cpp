#include "io/tokens/datatrove.hpp"

#include <charconv>

#include "base/error.hpp"
#include "base/json.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

struct DatatroveMetadata {
  std::string tokenizer;
  int width = 2;
  std::optional<int64_t> tokens;
};

DatatroveMetadata read_datatrove_metadata(const std::filesystem::path& path) {
  constexpr int64_t kMetadataLimitBytes = 1 << 20;
  DatatroveMetadata metadata;
  if (!is_file(path)) return metadata;
  const std::string text = read_text(path, kMetadataLimitBytes);
  const auto line_at = [&](size_t at) {
    const std::string line = text.substr(at, text.find('\n', at) - at);
    return line.substr(0, line.find_last_not_of(" \r") + 1);
  };
  metadata.tokenizer = line_at(0);
  if (const size_t bar = metadata.tokenizer.rfind('|'); bar != std::string::npos) {
    const std::string width = metadata.tokenizer.substr(bar + 1);
    if (!width.empty() && width != "2" && width != "4") {
      refuse("{} is damaged: the token width after the last | of its first line must be 2 or 4",
             path.string());
    }
    metadata.width = width == "4" ? 4 : 2;
    metadata.tokenizer.resize(bar);
  }
  const size_t line_end = text.find('\n');
  const std::string count = line_end == std::string::npos ? "" : line_at(line_end + 1);
  if (count.empty()) return metadata;
  int64_t tokens = 0;
  const auto [end, error] = std::from_chars(count.data(), count.data() + count.size(), tokens);
  if (error != std::errc() || end != count.data() + count.size()) {
    refuse("{} is damaged: its second line must be the token count", path.string());
  }
  metadata.tokens = tokens;
  return metadata;
}

class DatatroveShard final : public TokenShard {
 public:
  DatatroveShard(const std::filesystem::path& path, int64_t vocab_size, std::optional<int32_t> delimiter)
      : TokenShard(path.string(), vocab_size),
        metadata_(read_datatrove_metadata(with_suffix(path, ".metadata"))),
        index_path_(with_suffix(path, ".index").string()) {
    const MappedFile file = map(path);
    tokens_ = {file.data(), file.size() / metadata_.width, metadata_.width};
    if (file.size() % tokens_.width != 0) {
      refuse("{} is truncated: {} cannot be whole tokens of {} bytes", name(), count_of(file.size(), "byte"),
             tokens_.width);
    }
    if (metadata_.tokens) check_count(*metadata_.tokens, name() + ".metadata");
    if (is_file(index_path_)) {
      open_index();
    } else {
      delimited_ = std::make_unique<DelimitedDocuments>(tokens_, DelimitedDocuments::Rule{delimiter});
    }
    open_loss_mask(with_suffix(path, ".loss"));
  }

  std::string_view format() const override { return "datatrove"; }
  bool has_index() const override { return !delimited_; }
  int64_t token_count() const override { return tokens_.count; }
  int64_t document_count() const override {
    return delimited_ ? std::ssize(delimited_->starts()) - 1 : index_.size() / 8;
  }

  int64_t document_start(int64_t index) const override {
    if (delimited_) return delimited_->starts().at(index);
    WEFT_ASSERT(index >= 0 && index <= document_count());
    const uint64_t start = index == 0 ? 0 : load_unaligned<uint64_t>(index_.data(), index - 1);
    if (start > static_cast<uint64_t>(tokens_.count)) {
      refuse("{} is damaged: document {} ends at token {} of {}", index_path_, index - 1, start,
             tokens_.count);
    }
    return static_cast<int64_t>(start);
  }

  void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    WEFT_ASSERT(begin >= 0 && begin + std::ssize(ids) <= token_count() && ids.size() == marks.size());
    if (!delimited_) mark_indexed_documents(begin, marks, index_path_);
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = checked_id(tokens_[begin + i], begin + i);
      if (delimited_) marks[i] = delimited_->starts_at(begin + i) ? kStartsDocument : 0;
    }
    apply_loss_mask(begin, marks);
  }

  void add_facts(Json& facts) const override {
    TokenShard::add_facts(facts);
    if (!metadata_.tokenizer.empty()) facts.set("tokenizer", metadata_.tokenizer);
  }

 private:
  void open_index() {
    index_ = map(index_path_);
    if (index_.size() % 8 != 0) {
      refuse("{} is truncated: {} cannot be whole entries of 8 bytes", index_path_,
             count_of(index_.size(), "byte"));
    }
    const int64_t documents = index_.size() / 8;
    check_count(documents == 0 ? 0 : load_unaligned<int64_t>(index_.data(), documents - 1), index_path_);
  }

  void check_count(int64_t described, const std::string& source) const {
    if (described == tokens_.count) return;
    if (tokens_.width == 2 && !metadata_.tokens && tokens_.count % 2 == 0 && tokens_.count / 2 == described) {
      refuse("{0} seems to have 4 bytes a token; say so with a line such as \"NAME|4\" in {0}.metadata",
             name());
    }
    refuse("{} has {} tokens of {} bytes but {} describes {}; one is truncated or damaged", name(),
           tokens_.count, tokens_.width, source, described);
  }

  DatatroveMetadata metadata_;
  std::string index_path_;
  PlainTokens tokens_;
  MappedFile index_;
  std::unique_ptr<DelimitedDocuments> delimited_;  // Null if there is an index.
};

}  // namespace

std::unique_ptr<TokenShard> open_datatrove(const std::filesystem::path& path, int64_t vocab_size,
                                           std::optional<int32_t> delimiter) {
  return std::make_unique<DatatroveShard>(path, vocab_size, delimiter);
}

}  // namespace weft::io
