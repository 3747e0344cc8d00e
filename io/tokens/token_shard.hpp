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

namespace weft::io {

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
  void add_facts(Json& facts) const override;

  virtual std::string_view format() const = 0;
  // Otherwise counting documents takes a scan.
  bool has_index() const { return !index_path_.empty(); }
  const std::string& name() const { return name_; }
  // Adds all of each small file, and of a large one `blocks` evenly spread blocks that include both ends.
  void add_samples(Digest& digest, int64_t blocks) const;

 protected:
  TokenShard(std::string name, int64_t vocab_size, std::string index_path = {});

  // As `read`, of at least one token, and without the loss mask.
  virtual void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const = 0;
  // The file becomes part of the identity, in the order of the calls.
  MappedFile map(const fs::path& path);
  // Maps a file of one byte a token, if there is one.
  void open_loss_mask(const fs::path& path);
  // Sets the marks from document_start().
  void mark_indexed_documents(int64_t begin, std::span<uint8_t> marks) const;
  int64_t document_at(int64_t position) const;
  int32_t checked_id(int64_t id, int64_t position) const {
    if (id < 0 || id >= vocab_size_) refuse_id(id, position);
    return static_cast<int32_t>(id);
  }

  std::string index_path_;  // Empty if there is no index.

 private:
  [[noreturn]] void refuse_id(int64_t id, int64_t position) const;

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

// A file of plain tokens. Where it has no index, a delimiter token tells its documents apart.
class PlainShard : public TokenShard {
 public:
  struct Rule {
    std::optional<int32_t> delimiter{};
    bool delimiter_leads = false;  // It is a document's first token, and otherwise its last.
    bool continues = false;        // The file may begin inside the last document of the one before.
  };

  PlainShard(const fs::path& path, int64_t vocab_size, Rule rule)
      : TokenShard(path, vocab_size), rule_(rule) {}

  int64_t token_count() const final { return tokens_.count; }
  int64_t document_count() const override { return std::ssize(starts()) - 1; }
  int64_t document_start(int64_t index) const override { return starts().at(index); }

 protected:
  PlainTokens tokens_;

 private:
  void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const final;
  bool starts_at(int64_t position) const;
  // Each document's start, then the token count. The first call scans the file.
  const std::vector<int64_t>& starts() const;

  Rule rule_;
  mutable std::once_flag scanned_;
  mutable std::vector<int64_t> starts_;
};

}  // namespace weft::io
