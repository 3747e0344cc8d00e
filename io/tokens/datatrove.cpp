#include "io/tokens/formats.hpp"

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

DatatroveMetadata read_datatrove_metadata(const fs::path& path) {
  constexpr int64_t kMetadataLimitBytes = 1 << 20;
  DatatroveMetadata metadata;
  if (!is_file(path)) return metadata;
  const std::string text = read_text(path, kMetadataLimitBytes);
  std::string_view lines = text;
  metadata.tokenizer = take_line(lines);
  if (const size_t bar = metadata.tokenizer.rfind('|'); bar != std::string::npos) {
    const std::string width = metadata.tokenizer.substr(bar + 1);
    if (!width.empty() && width != "2" && width != "4") {
      refuse("{} is damaged: the token width after the last | of its first line must be 2 or 4",
             path.string());
    }
    metadata.width = width == "4" ? 4 : 2;
    metadata.tokenizer.resize(bar);
  }
  const std::string_view count = take_line(lines);
  if (count.empty()) return metadata;
  metadata.tokens = parse_number<int64_t>(count);
  if (!metadata.tokens) refuse("{} is damaged: its second line must be the token count", path.string());
  return metadata;
}

class DatatroveShard final : public PlainShard {
 public:
  DatatroveShard(const fs::path& path, int64_t vocab_size, std::optional<int32_t> delimiter)
      : PlainShard(path, vocab_size, {.delimiter = delimiter}),
        metadata_(read_datatrove_metadata(with_suffix(path, ".metadata"))) {
    const MappedFile file = map(path);
    tokens_ = {file.data(), file.size() / metadata_.width, metadata_.width};
    if (file.size() % tokens_.width != 0) {
      refuse("{} is truncated: {} cannot be whole tokens of {} bytes", name(), count_of(file.size(), "byte"),
             tokens_.width);
    }
    if (metadata_.tokens) check_count(*metadata_.tokens, name() + ".metadata");
    if (is_file(with_suffix(path, ".index"))) open_index();
    open_loss_mask(with_suffix(path, ".loss"));
  }

  std::string_view format() const override { return "datatrove"; }
  int64_t document_count() const override {
    return has_index() ? index_.size() / 8 : PlainShard::document_count();
  }

  int64_t document_start(int64_t index) const override {
    if (!has_index()) return PlainShard::document_start(index);
    WEFT_ASSERT(index >= 0 && index <= document_count());
    const uint64_t start = index == 0 ? 0 : load_unaligned<uint64_t>(index_.data(), index - 1);
    if (start > static_cast<uint64_t>(tokens_.count)) {
      refuse("{} is damaged: document {} ends at token {} of {}", index_path_, index - 1, start,
             tokens_.count);
    }
    return static_cast<int64_t>(start);
  }

  void add_facts(Json& facts) const override {
    PlainShard::add_facts(facts);
    if (!metadata_.tokenizer.empty()) facts.set("tokenizer", metadata_.tokenizer);
  }

 private:
  void open_index() {
    index_path_ = name() + ".index";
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
  MappedFile index_;
};

}  // namespace

std::unique_ptr<TokenShard> open_datatrove(const fs::path& path, int64_t vocab_size,
                                           std::optional<int32_t> delimiter) {
  return std::make_unique<DatatroveShard>(path, vocab_size, delimiter);
}

}  // namespace weft::io
