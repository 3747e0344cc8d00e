// Reading and writing Megatron-LM's token files. The index is a header, then N sequence lengths (i32, in
// tokens), N sequence starts (i64, in bytes), D document bounds (i64, in sequences) and perhaps N modes (i8).
#include "io/text/megatron.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "core/error.hpp"
#include "core/text.hpp"
#include "io/text/digest.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr uint64_t kVersion = 1;
constexpr int64_t kVersionAt = 9, kTypeAt = 17, kSequencesAt = 18, kBoundsAt = 26, kHeaderBytes = 34;
constexpr uint8_t kTypeI32 = 4, kTypeU16 = 8;
constexpr size_t kWriteBlockBytes = 1 << 20;

// No array in the index is aligned.
template <class Value>
Value load(const char* array, int64_t index = 0) {
  Value value;
  std::memcpy(&value, array + index * sizeof(Value), sizeof(Value));
  return value;
}

template <class Value>
void store(std::string& bytes, Value value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(Value));
}

struct TokenType {
  uint8_t code;
  int width;
  int64_t (*at)(const char* tokens, int64_t index);
};

template <class Value>
constexpr TokenType token_type(uint8_t code) {
  return {code, sizeof(Value),
          [](const char* tokens, int64_t index) { return int64_t{load<Value>(tokens, index)}; }};
}

constexpr TokenType kTokenTypes[] = {token_type<uint8_t>(1), token_type<int8_t>(2),
                                     token_type<int16_t>(3), token_type<int32_t>(kTypeI32),
                                     token_type<int64_t>(5), token_type<uint16_t>(kTypeU16)};

// The last i in [0, count) with start(i) <= position, given that start(0) <= position < start(count).
template <class Start>
int64_t locate(int64_t position, int64_t count, Start start) {
  int64_t low = 0;
  for (int64_t high = count; high - low > 1;) {
    const int64_t middle = low + (high - low) / 2;
    (start(middle) <= position ? low : high) = middle;
  }
  return low;
}

// All of a small file, and of a large one evenly spread blocks that include both ends.
void add_samples(const MappedFile& file, Digest& digest) {
  constexpr int64_t kBlocks = 256, kBlockBytes = 64 << 10;
  digest.add(fmt::format("{} bytes:", file.size()));
  if (file.size() <= kBlocks * kBlockBytes) {
    digest.add(file.bytes());
    return;
  }
  for (int64_t block = 0; block < kBlocks; ++block) {
    digest.add(file.bytes().substr((file.size() - kBlockBytes) * block / (kBlocks - 1), kBlockBytes));
  }
}

class MegatronCorpus final : public Corpus {
 public:
  MegatronCorpus(const fs::path& prefix, int64_t vocab_size, std::string name)
      : name_(std::move(name)),
        index_path_(with_suffix(prefix, ".idx").string()),
        tokens_path_(with_suffix(prefix, ".bin").string()),
        index_(index_path_),
        tokens_(tokens_path_),
        vocab_size_(std::min<int64_t>(vocab_size, std::numeric_limits<int32_t>::max())) {
    read_header();
    check_ends();
  }

  int64_t token_count() const override { return tokens_.size() / type_.width; }
  int64_t document_count() const override { return documents_; }

  std::string description() const override {
    return fmt::format("{}: {} tokens in {} document{}", name_, format_count(token_count()),
                       format_count(documents_), documents_ == 1 ? "" : "s");
  }

  std::string identity() const override {
    Digest digest;
    add_samples(index_, digest);
    add_samples(tokens_, digest);
    return fmt::format("{} tokens, sampled hash {}", token_count(), digest.hex());
  }

  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> starts_document) const override {
    const int64_t end = begin + std::ssize(ids);
    WEFT_ASSERT(begin >= 0 && end <= token_count() && ids.size() == starts_document.size());
    if (ids.empty()) return;
    check_sequences(begin, end);

    std::ranges::fill(starts_document, 0);
    for (int64_t document = document_at(begin); document < documents_; ++document) {
      if (bound(document) > bound(document + 1)) {
        refuse("{} is damaged: document {} ends before it begins", index_path_, document);
      }
      const int64_t start = document_start(document);
      if (start >= end) break;
      if (start >= begin) starts_document[start - begin] = 1;
    }

    for (int64_t position = begin; position < end; ++position) {
      const int64_t id = type_.at(tokens_.data(), position);
      if (id < 0 || id >= vocab_size_) {
        refuse(
            "{}: token {} (in document {}, both counted from 0) has the id {}, outside the model's "
            "vocabulary "
            "of {}; use the model's own tokenizer, or a larger vocab_size",
            name_, position, document_at(position), id, vocab_size_);
      }
      ids[position - begin] = static_cast<int32_t>(id);
    }
  }

 private:
  void read_header() {
    if (!index_.bytes().starts_with(kMagic)) {
      refuse("{} is not a Megatron index: it does not begin with the magic MMIDIDX", index_path_);
    }
    if (index_.size() < kHeaderBytes) refuse("{} is truncated inside its header", index_path_);
    if (const auto version = load<uint64_t>(index_.data() + kVersionAt); version != kVersion) {
      refuse("{} has version {}; only version {} is known", index_path_, version, kVersion);
    }
    const auto code = load<uint8_t>(index_.data() + kTypeAt);
    const auto* type = std::ranges::find(kTokenTypes, code, &TokenType::code);
    if (type == std::end(kTokenTypes)) {
      refuse("{} has token type {}; ids need an integer type: 1 to 5, or 8", index_path_, code);
    }
    type_ = *type;

    const auto sequences = load<uint64_t>(index_.data() + kSequencesAt);
    const auto bounds = load<uint64_t>(index_.data() + kBoundsAt);
    const uint64_t size = index_.size();
    const uint64_t needed = kHeaderBytes + 12 * sequences + 8 * bounds;
    // The first two tests rule out an overflow in `needed`.
    if (sequences > size || bounds > size || bounds == 0 || (size != needed && size != needed + sequences)) {
      refuse(
          "{} is truncated or damaged: its size of {} bytes does not fit {} sequences and {} document bounds",
          index_path_, size, sequences, bounds);
    }
    sequences_ = static_cast<int64_t>(sequences);
    documents_ = static_cast<int64_t>(bounds) - 1;
    lengths_ = index_.data() + kHeaderBytes;
    offsets_ = lengths_ + 4 * sequences_;
    bounds_ = offsets_ + 8 * sequences_;
  }

  void check_ends() const {
    uint64_t described = 0;  // Unsigned, since a damaged offset may overflow.
    if (sequences_ > 0) {
      described = load<uint64_t>(offsets_, sequences_ - 1) +
                  uint64_t{load<uint32_t>(lengths_, sequences_ - 1)} * type_.width;
    }
    if (described != static_cast<uint64_t>(tokens_.size())) {
      refuse("{} has {} bytes but {} describes {}; one is truncated or damaged, or they are not a pair",
             tokens_path_, tokens_.size(), index_path_, described);
    }
    if (sequences_ > 0) sequence_start(sequences_ - 1);
    if (sequence_start(0) != 0) refuse("{} is damaged: the first sequence's offset is not 0", index_path_);
    if (bound(0) != 0 || bound(documents_) != sequences_) {
      refuse("{} is damaged: its documents cover sequences {} to {} rather than 0 to {}", index_path_,
             bound(0), bound(documents_), sequences_);
    }
  }

  // Positions in the stream are positions in the file only if the sequences lie end to end.
  void check_sequences(int64_t begin, int64_t end) const {
    const auto start = [this](int64_t sequence) { return sequence_start(sequence); };
    for (int64_t sequence = locate(begin, sequences_, start); start(sequence) < end; ++sequence) {
      const auto length = load<int32_t>(lengths_, sequence);
      if (length < 0 || start(sequence) + length != start(sequence + 1)) {
        refuse("{} is damaged: sequence {} has {} tokens from token {}, but the next one starts at token {}",
               index_path_, sequence, length, start(sequence), start(sequence + 1));
      }
    }
  }

  // In tokens. One past the last sequence starts at the end.
  int64_t sequence_start(int64_t sequence) const {
    if (sequence == sequences_) return token_count();
    const auto offset = load<int64_t>(offsets_, sequence);
    if (offset < 0 || offset > tokens_.size() || offset % type_.width != 0) {
      refuse("{} is damaged: sequence {} has the offset {}, which is not a token among the {} bytes of {}",
             index_path_, sequence, offset, tokens_.size(), tokens_path_);
    }
    return offset / type_.width;
  }

  int64_t bound(int64_t document) const {
    const auto sequence = load<int64_t>(bounds_, document);
    if (sequence < 0 || sequence > sequences_) {
      refuse("{} is damaged: document {} starts at sequence {} of {}", index_path_, document, sequence,
             sequences_);
    }
    return sequence;
  }

  int64_t document_start(int64_t document) const { return sequence_start(bound(document)); }
  int64_t document_at(int64_t position) const {
    return locate(position, documents_, [this](int64_t document) { return document_start(document); });
  }

  std::string name_, index_path_, tokens_path_;
  MappedFile index_, tokens_;
  int64_t vocab_size_;
  TokenType type_{};
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
  const char* bounds_ = nullptr;
};

}  // namespace

std::unique_ptr<Corpus> open_megatron(const fs::path& prefix, int64_t vocab_size, std::string name) {
  return std::make_unique<MegatronCorpus>(prefix, vocab_size, std::move(name));
}

MegatronWriter::MegatronWriter(fs::path prefix, int32_t largest_id, int32_t longest_sequence)
    : prefix_(std::move(prefix)),
      largest_id_(largest_id),
      longest_sequence_(longest_sequence),
      width_(largest_id <= std::numeric_limits<uint16_t>::max() ? 2 : 4),
      tokens_(with_suffix(prefix_, ".bin")) {}

void MegatronWriter::append(std::span<const int32_t> ids) {
  size_t at = buffer_.size();
  buffer_.resize(at + ids.size() * width_);
  for (const int32_t id : ids) {
    WEFT_ASSERT(id >= 0 && id <= largest_id_);
    std::memcpy(&buffer_[at], &id, width_);  // The low bytes come first.
    at += width_;
  }
  document_tokens_ += std::ssize(ids);
  if (buffer_.size() < kWriteBlockBytes) return;
  tokens_.write(buffer_);
  buffer_.clear();
}

void MegatronWriter::end_document() {
  do {
    lengths_.push_back(static_cast<int32_t>(std::min<int64_t>(document_tokens_, longest_sequence_)));
    document_tokens_ -= lengths_.back();
  } while (document_tokens_ > 0);
  document_bounds_.push_back(std::ssize(lengths_));
}

void MegatronWriter::commit() {
  WEFT_ASSERT(document_tokens_ == 0);
  tokens_.write(buffer_);
  tokens_.close();

  const fs::path index_path = with_suffix(prefix_, ".idx");
  AtomicFile index(index_path);
  buffer_ = kMagic;
  store(buffer_, kVersion);
  store(buffer_, width_ == 2 ? kTypeU16 : kTypeI32);
  store<uint64_t>(buffer_, lengths_.size());
  store<uint64_t>(buffer_, document_bounds_.size());
  index.write(buffer_);
  index.write(lengths_.data(), 4 * std::ssize(lengths_));
  buffer_.clear();
  int64_t offset = 0;
  for (const int32_t length : lengths_) {
    if (buffer_.size() >= kWriteBlockBytes) index.write(std::exchange(buffer_, {}));
    store(buffer_, offset);
    offset += int64_t{length} * width_;
  }
  index.write(buffer_);
  index.write(document_bounds_.data(), 8 * std::ssize(document_bounds_));
  index.close();

  // An older index goes first, so that no interruption can leave it beside the new tokens.
  fs::remove(index_path);
  tokens_.commit();
  index.commit();
}

}  // namespace weft
