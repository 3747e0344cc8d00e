// A corpus in which a token shows where it came from.
#pragma once

#include <algorithm>
#include <memory>
#include <numeric>

#include "io/tokens/corpus.hpp"

namespace weft::test {

// Each token's id is its position plus `first_id`. In a conversation only the odd ids are loss tokens.
class NumberedTokens final : public io::Corpus {
 public:
  NumberedTokens(const std::vector<int64_t>& lengths, int32_t first_id, bool chats) : first_id_(first_id) {
    info_ = {.conversations = chats};
    std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(starts_));
  }

  int64_t token_count() const override { return starts_.back(); }
  int64_t document_count() const override { return std::ssize(starts_) - 1; }
  int64_t document_start(int64_t index) const override { return starts_.at(index); }
  std::string description() const override { return std::to_string(first_id_); }
  std::string identity() const override { return description(); }
  void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const override {
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      ids[i] = static_cast<int32_t>(first_id_ + begin + i);
      marks[i] = std::ranges::binary_search(starts_, begin + i) ? io::kStartsDocument : 0;
      if (holds_conversations() && ids[i] % 2 == 0) marks[i] |= io::kNoLoss;
    }
  }

 private:
  std::vector<int64_t> starts_{0};
  int32_t first_id_;
};

inline std::unique_ptr<io::Corpus> numbered(const std::vector<int64_t>& lengths, int32_t first_id = 0,
                                            bool chats = false) {
  return std::make_unique<NumberedTokens>(lengths, first_id, chats);
}

}  // namespace weft::test
