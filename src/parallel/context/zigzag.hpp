// Which tokens of a micro-batch each rank of a ring holds, and which of them see each other.
//
// With W ranks each document is cut into 2W chunks, and rank r holds chunks r and 2W−1−r. Early tokens see
// few keys and late ones many, so each rank gets equal work. A rank's tokens stay in their original order.
#pragma once

#include <cstdint>
#include <vector>

#include "base/range.hpp"

namespace weft::parallel {

// A run of tokens that attend only among themselves. Padding is simply in no document.
struct Document {
  int32_t sample = 0;
  Range offsets;  // In its sequence.
};

class Zigzag {
 public:
  // A rank's run of tokens.
  struct Chunk {
    size_t document = 0;
    Range offsets;
  };

  // The documents are in the order of their tokens, and may have any lengths.
  Zigzag(std::vector<Document> documents, int ranks);

  const Document& document(const Chunk& chunk) const { return documents_[chunk.document]; }
  // Two for each document, either of which may be empty.
  std::vector<Chunk> chunks(int rank) const;
  int ranks() const { return ranks_; }
  const std::vector<Document>& documents() const { return documents_; }
  int64_t tokens(int rank) const { return tokens_[rank]; }
  // [tokens, 2]: sample and offset in the sequence.
  std::vector<int32_t> places(int rank) const;
  // [tokens of `rank`, 2]: the rows of `source` that each sees, as attention takes them. With no sliding
  // window, give 0.
  std::vector<int32_t> visible(int rank, int source, int64_t sliding_window) const;

 private:
  std::vector<Document> documents_;
  int ranks_;
  std::vector<int> first_favoured_;  // For each document, the first rank to get one of its leftover tokens.
  std::vector<int64_t> tokens_;
};

}  // namespace weft::parallel
