// The layout of the index is described in megatron.cpp.
#include "io/tokens/megatron_writer.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/activity.hpp"
#include "base/error.hpp"

namespace weft::io {
namespace {

constexpr size_t kWriterBlockBytes = 1 << 20;

template <class Value>
void append_value(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(Value));
}

template <class File>
void flush_block(std::string& buffer, File& file, size_t at_least = kWriterBlockBytes) {
  if (buffer.size() < at_least) return;
  file.write(buffer);
  buffer.clear();
  note_progress();
}

fs::path lengths_path(const fs::path& prefix) {
  return with_suffix(prefix, fmt::format(".lengths-{:08x}", std::random_device()()));
}

}  // namespace

void pack_tokens(std::span<const int32_t> ids, int32_t largest_id, std::string& bytes) {
  const int width = token_width(largest_id);
  const size_t before = bytes.size();
  bytes.resize(before + ids.size() * width);
  char* out = bytes.data() + before;
  for (const int32_t id : ids) {
    WEFT_ASSERT(id >= 0 && id <= largest_id);
    // The low bytes come first, and constant sizes compile to plain stores.
    width == 2 ? std::memcpy(out, &id, 2) : std::memcpy(out, &id, 4);
    out += width;
  }
}

MegatronWriter::MegatronWriter(fs::path prefix, int32_t largest_id, int32_t longest_sequence)
    : prefix_(std::move(prefix)),
      longest_sequence_(longest_sequence),
      width_(token_width(largest_id)),
      tokens_(with_suffix(prefix_, ".bin")),
      lengths_out_(lengths_path(prefix_), OutputFile::Mode::replace),
      lengths_in_(lengths_out_.path()) {
  fs::remove(lengths_out_.path());
}

void MegatronWriter::append_packed(std::string_view bytes) {
  token_buffer_ += bytes;
  document_tokens_ += std::ssize(bytes) / width_;
  flush_block(token_buffer_, tokens_);
}

void MegatronWriter::end_document() {
  while (true) {
    const auto length = static_cast<int32_t>(std::min<int64_t>(document_tokens_, longest_sequence_));
    append_value(length_buffer_, length);
    ++sequences_;
    document_tokens_ -= length;
    if (document_tokens_ == 0) break;
    continuations_.push_back(sequences_);
  }
  flush_block(length_buffer_, lengths_out_);
}

AtomicFile& MegatronWriter::add_sidecar(std::string_view suffix) {
  return *sidecars_.emplace_back(std::make_unique<AtomicFile>(with_suffix(prefix_, suffix)));
}

void MegatronWriter::write_index(AtomicFile& index) {
  std::string buffer("MMIDIDX\0\0", 9);
  append_value<uint64_t>(buffer, 1);                   // The version.
  append_value<uint8_t>(buffer, width_ == 2 ? 8 : 4);  // The codes of u16 and i32.
  append_value(buffer, sequences_);
  append_value<int64_t>(buffer, sequences_ - std::ssize(continuations_) + 1);

  flush_block(length_buffer_, lengths_out_, 0);
  const auto for_each_length = [&](const auto& visit) {
    std::vector<int32_t> lengths;
    for (int64_t done = 0; done < sequences_; done += std::ssize(lengths)) {
      lengths.resize(std::min<int64_t>(sequences_ - done, kWriterBlockBytes / 8));
      lengths_in_.read(4 * done, lengths.data(), 4 * std::ssize(lengths));
      for (const int32_t length : lengths) visit(length);
      flush_block(buffer, index);
    }
  };
  for_each_length([&](int32_t length) { append_value(buffer, length); });
  int64_t offset = 0;
  for_each_length([&](int32_t length) {
    append_value(buffer, offset);
    offset += int64_t{length} * width_;
  });

  auto continuation = continuations_.begin();
  for (int64_t sequence = 0; sequence <= sequences_; ++sequence) {
    if (continuation != continuations_.end() && *continuation == sequence) {
      ++continuation;
    } else {
      append_value(buffer, sequence);
    }
    flush_block(buffer, index);
  }
  flush_block(buffer, index, 0);
}

void MegatronWriter::commit(const std::vector<std::string>& outdated) {
  WEFT_ASSERT(document_tokens_ == 0);
  flush_block(token_buffer_, tokens_, 0);
  tokens_.close();
  for (const auto& sidecar : sidecars_) sidecar->close();
  const fs::path index_path = with_suffix(prefix_, ".idx");
  AtomicFile index(index_path);
  write_index(index);
  index.close();

  // An older index goes first and the new one comes last, so that no interruption leaves a mixed set usable.
  fs::remove(index_path);
  for (const std::string& suffix : outdated) fs::remove(with_suffix(prefix_, suffix));
  tokens_.commit();
  for (const auto& sidecar : sidecars_) sidecar->commit();
  index.commit();
}

}  // namespace weft::io
