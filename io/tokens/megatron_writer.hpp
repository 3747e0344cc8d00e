// Writing Megatron-LM's token files, of any size in flat memory.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/files.hpp"

namespace weft::io {

// Bytes a token: u16 if `largest_id` allows, and otherwise i32.
constexpr int token_width(int64_t largest_id) { return largest_id <= UINT16_MAX ? 2 : 4; }
// Adds the ids to `bytes`, as a token file holds them.
void pack_tokens(std::span<const int32_t> ids, int32_t largest_id, std::string& bytes);

// Nothing appears before commit().
class MegatronWriter {
 public:
  static constexpr int32_t kLongestSequence = 1 << 30;

  // A longer document than `longest_sequence` takes several sequences, since the index has 32-bit lengths.
  MegatronWriter(fs::path prefix, int32_t largest_id, int32_t longest_sequence = kLongestSequence);

  // More of the current document, from pack_tokens.
  void append_packed(std::string_view bytes);
  void end_document();
  // A file that is no use without the tokens, such as PREFIX.loss. commit() puts it in place.
  AtomicFile& add_sidecar(std::string_view suffix);
  // Every document must have been ended. An older file's sidecars with the `outdated` suffixes are removed.
  void commit(const std::vector<std::string>& outdated = {});

 private:
  void write_index(AtomicFile& index);

  fs::path prefix_;
  int32_t longest_sequence_;
  int width_;
  AtomicFile tokens_;
  std::vector<std::unique_ptr<AtomicFile>> sidecars_;
  // The sequences' lengths wait in a file with no name, since the index begins with their count.
  OutputFile lengths_out_;
  InputFile lengths_in_;
  std::string token_buffer_, length_buffer_;
  int64_t document_tokens_ = 0;
  int64_t sequences_ = 0;
  std::vector<int64_t> continuations_;  // The few sequences that do not begin a document.
};

}  // namespace weft::io
