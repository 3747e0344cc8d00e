// Reading Megatron-LM's token files. The index is a header, then N sequence lengths (i32, in
// tokens), N sequence starts (i64, in bytes), D document bounds (i64, in sequences) and perhaps N modes (i8).
#include "io/tokens/formats.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/strings.hpp"

namespace weft::io {
namespace {

constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr uint64_t kVersion = 1;
constexpr int64_t kVersionAt = 9, kTypeAt = 17, kSequencesAt = 18, kBoundsAt = 26, kHeaderBytes = 34;
constexpr uint8_t kTypeI32 = 4, kTypeU16 = 8;

struct TokenType {
  uint8_t code;
  int width;
  int64_t (*at)(const char* tokens, int64_t index);
};

template <class Value>
constexpr TokenType token_type(uint8_t code) {
  return {code, sizeof(Value),
          [](const char* tokens, int64_t index) { return int64_t{load_unaligned<Value>(tokens, index)}; }};
}

constexpr TokenType kTokenTypes[] = {token_type<uint8_t>(1), token_type<int8_t>(2),
                                     token_type<int16_t>(3), token_type<int32_t>(kTypeI32),
                                     token_type<int64_t>(5), token_type<uint16_t>(kTypeU16)};

class MegatronShard final : public TokenShard {
 public:
  MegatronShard(const fs::path& prefix, int64_t vocab_size, std::string name)
      : TokenShard(std::move(name), vocab_size, with_suffix(prefix, ".idx")),
        tokens_path_(with_suffix(prefix, ".bin").string()),
        index_(map(index_path_)),
        tokens_(map(tokens_path_)) {
    read_header();
    check_ends();
    info_ = read_token_info(with_suffix(prefix, ".info"));
    const fs::path mask = with_suffix(prefix, ".loss");
    if (holds_conversations() && !is_file(mask)) {
      refuse("{} is missing; it marks the answers in {}, so copy it too", mask.string(), tokens_path_);
    }
    open_loss_mask(mask);
    if (info_ || !is_file(mask)) return;
    add_remark(fmt::format(
        "warning: {} has a .loss file but no .info, so it is cut into sequences as plain text; if "
        "it holds conversations, copy its .info too",
        tokens_path_));
  }

  std::string_view format() const override { return "Megatron"; }
  int64_t token_count() const override { return tokens_.size() / type_.width; }
  int64_t document_count() const override { return documents_; }
  int64_t document_start(int64_t index) const override {
    WEFT_ASSERT(index >= 0 && index <= documents_);
    return sequence_start(bound(index));
  }

  void read_tokens(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    const int64_t end = begin + std::ssize(ids);
    check_sequences(begin, end);
    mark_indexed_documents(begin, marks);
    for (int64_t position = begin; position < end; ++position) {
      ids[position - begin] = checked_id(type_.at(tokens_.data(), position), position);
    }
  }

 private:
  void read_header() {
    if (!index_.bytes().starts_with(kMagic)) {
      refuse("{} is not a Megatron index: it does not begin with the magic MMIDIDX", index_path_);
    }
    if (index_.size() < kHeaderBytes) refuse("{} is truncated inside its header", index_path_);
    if (const auto version = load_unaligned<uint64_t>(index_.data() + kVersionAt); version != kVersion) {
      refuse("{} has version {}; only version {} is known", index_path_, version, kVersion);
    }
    const auto code = load_unaligned<uint8_t>(index_.data() + kTypeAt);
    const auto* type = std::ranges::find(kTokenTypes, code, &TokenType::code);
    if (type == std::end(kTokenTypes)) {
      refuse("{} has token type {}; ids need an integer type: 1 to 5, or 8", index_path_, code);
    }
    type_ = *type;

    const auto sequences = load_unaligned<uint64_t>(index_.data() + kSequencesAt);
    const auto bounds = load_unaligned<uint64_t>(index_.data() + kBoundsAt);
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
      described = load_unaligned<uint64_t>(offsets_, sequences_ - 1) +
                  uint64_t{load_unaligned<uint32_t>(lengths_, sequences_ - 1)} * type_.width;
    }
    if (described != static_cast<uint64_t>(tokens_.size())) {
      refuse("{} has {} but {} describes {}; one is truncated or damaged, or they are not a pair",
             tokens_path_, count_of(tokens_.size(), "byte"), index_path_, format_count(described));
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
    for (int64_t sequence = last_starting_by(begin, sequences_, start); start(sequence) < end; ++sequence) {
      const auto length = load_unaligned<int32_t>(lengths_, sequence);
      if (length < 0 || start(sequence) + length != start(sequence + 1)) {
        refuse("{} is damaged: sequence {} has {} tokens from token {}, but the next one starts at token {}",
               index_path_, sequence, length, start(sequence), start(sequence + 1));
      }
    }
  }

  // In tokens. One past the last sequence starts at the end.
  int64_t sequence_start(int64_t sequence) const {
    if (sequence == sequences_) return token_count();
    const auto offset = load_unaligned<int64_t>(offsets_, sequence);
    if (offset < 0 || offset > tokens_.size() || offset % type_.width != 0) {
      refuse("{} is damaged: sequence {} has the offset {}, which is not a token among the {} bytes of {}",
             index_path_, sequence, offset, tokens_.size(), tokens_path_);
    }
    return offset / type_.width;
  }

  int64_t bound(int64_t document) const {
    const auto sequence = load_unaligned<int64_t>(bounds_, document);
    if (sequence < 0 || sequence > sequences_) {
      refuse("{} is damaged: document {} starts at sequence {} of {}", index_path_, document, sequence,
             sequences_);
    }
    return sequence;
  }

  std::string tokens_path_;
  MappedFile index_, tokens_;
  TokenType type_{};
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  const char* lengths_ = nullptr;
  const char* offsets_ = nullptr;
  const char* bounds_ = nullptr;
};

}  // namespace

std::unique_ptr<TokenShard> open_megatron(const fs::path& prefix, int64_t vocab_size, std::string name) {
  return std::make_unique<MegatronShard>(prefix, vocab_size, std::move(name));
}

}  // namespace weft::io
