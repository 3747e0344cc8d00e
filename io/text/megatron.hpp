// Megatron-LM's token files. PREFIX.bin holds the tokens, and PREFIX.idx cuts them into sequences and groups
// the sequences into documents.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "io/text/corpus.hpp"

namespace weft {

// A prefix may hold dots, so this appends rather than replaces.
inline std::filesystem::path with_suffix(std::filesystem::path prefix, std::string_view suffix) {
  return prefix += suffix;
}

// Maps both files and checks their ends, in O(1) time. The rest is checked as it is read. `name` stands for
// the data in the description and in messages about ids.
std::unique_ptr<Corpus> open_megatron(const std::filesystem::path& prefix, int64_t vocab_size,
                                      std::string name);

// Streams tokens to disk, and holds 12 bytes for each document. Nothing appears before commit().
class MegatronWriter {
 public:
  static constexpr int32_t kLongestSequence = 1 << 30;

  // Tokens are u16 if `largest_id` allows, and otherwise i32. A longer document than `longest_sequence`
  // takes several sequences, since the index has 32-bit lengths.
  MegatronWriter(std::filesystem::path prefix, int32_t largest_id,
                 int32_t longest_sequence = kLongestSequence);

  // More of the current document.
  void append(std::span<const int32_t> ids);
  void end_document();
  // Every document must have been ended.
  void commit();

 private:
  std::filesystem::path prefix_;
  int32_t largest_id_;
  int32_t longest_sequence_;
  int width_;  // Bytes a token.
  AtomicFile tokens_;
  std::string buffer_;
  int64_t document_tokens_ = 0;
  std::vector<int32_t> lengths_;
  std::vector<int64_t> document_bounds_{0};
};

}  // namespace weft
