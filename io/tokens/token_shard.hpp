// One token file, in any format, and what the readers of the formats share.
#pragma once

#include <bit>
#include <cstring>
#include <mutex>
#include <vector>

#include "base/digest.hpp"
#include "io/files.hpp"
#include "io/tokens/corpus.hpp"
#include "io/tokens/file_watch.hpp"
#include "io/tokens/token_info.hpp"

namespace weft::io {

// A prefix may hold dots, so this appends rather than replaces.
inline std::filesystem::path with_suffix(std::filesystem::path prefix, std::string_view suffix) {
  return prefix += suffix;
}

bool is_file(const std::filesystem::path& path);

// Arrays in token files need not be aligned.
template <class Value>
Value load_unaligned(const char* array, int64_t index = 0) {
  static_assert(std::endian::native == std::endian::little, "token files are little-endian");
  Value value;
  std::memcpy(&value, array + index * sizeof(Value), sizeof(Value));
  return value;
}

// The last i in [0, count) with start(i) <= position, given that start(0) <= position < start(count).
template <class Start>
int64_t last_starting_by(int64_t position, int64_t count, Start start) {
  int64_t low = 0;
  for (int64_t high = count; high - low > 1;) {
    const int64_t middle = low + (high - low) / 2;
    (start(middle) <= position ? low : high) = middle;
  }
  return low;
}

// For a catch block. A read that failed because a file has changed gives blanks, since the run is about to
// stop without using them. Any other error is thrown again.
void blank_if_changed(std::span<int32_t> ids, std::span<uint8_t> marks);

// Its files are mapped, so it holds no descriptor.
class TokenShard : public Corpus {
 public:
  // How much of each file an identity reads, if the file is a corpus by itself.
  static constexpr int64_t kSampleBlocks = 256;

  std::string description() const final;
  std::string identity() const final;
  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const final;
  bool holds_conversations() const final { return info_ && info_->conversations; }
  std::optional<int32_t> end_of_turn() const final { return info_ ? info_->end_of_turn : std::nullopt; }
  std::string chat_template() const final { return info_ ? info_->chat_template : ""; }
  std::vector<std::string> remarks() const override { return remarks_; }
  void add_facts(Json& facts) const override;

  virtual std::string_view format() const = 0;
  // Otherwise counting documents takes a scan.
  virtual bool has_index() const { return true; }
  const std::string& name() const { return name_; }
  const std::optional<TokenFileInfo>& info() const { return info_; }
  void add_remark(std::string remark) { remarks_.push_back(std::move(remark)); }
  // Adds all of each small file, and of a large one `blocks` evenly spread blocks that include both ends.
  void add_samples(Digest& digest, int64_t blocks) const;

 protected:
  TokenShard(std::string name, int64_t vocab_size);

  virtual void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const = 0;
  // The file becomes part of the identity, in the order of the calls.
  MappedFile map(const std::filesystem::path& path);
  // Maps a file of one byte a token, if there is one.
  void open_loss_mask(const std::filesystem::path& path);
  void apply_loss_mask(int64_t begin, std::span<uint8_t> marks) const;
  // Sets the marks from document_start(). `index_path` is named if the documents are out of order.
  void mark_indexed_documents(int64_t begin, std::span<uint8_t> marks, const std::string& index_path) const;
  int64_t document_at(int64_t position) const;
  int32_t checked_id(int64_t id, int64_t position) const {
    if (id < 0 || id >= vocab_size_) refuse_id(id, position);
    return static_cast<int32_t>(id);
  }

  std::optional<TokenFileInfo> info_;

 private:
  [[noreturn]] void refuse_id(int64_t id, int64_t position) const;

  std::vector<std::string> remarks_;
  std::string name_;
  int64_t vocab_size_;
  std::vector<WatchedFile> files_;
  MappedFile loss_mask_;
};

// Tokens of u16 or u32, end to end.
struct PlainTokens {
  const char* data = nullptr;
  int64_t count = 0;
  int width = 2;

  int64_t operator[](int64_t position) const {
    return width == 2 ? load_unaligned<uint16_t>(data, position) : load_unaligned<uint32_t>(data, position);
  }
};

// The documents of a file with no index.
class DelimitedDocuments {
 public:
  struct Rule {
    std::optional<int32_t> delimiter{};
    bool delimiter_leads = false;  // It is a document's first token, and otherwise its last.
    bool continues = false;        // The file may begin inside the last document of the one before.
  };

  DelimitedDocuments(PlainTokens tokens, Rule rule) : tokens_(tokens), rule_(rule) {}

  bool starts_at(int64_t position) const;
  // Each document's start, then the token count. The first call scans the file.
  const std::vector<int64_t>& starts() const;

 private:
  PlainTokens tokens_;
  Rule rule_;
  mutable std::once_flag scanned_;
  mutable std::vector<int64_t> starts_;
};

}  // namespace weft::io
