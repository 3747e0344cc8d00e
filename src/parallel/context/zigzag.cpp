#include "parallel/context/zigzag.hpp"

namespace weft::parallel {

// Leftover tokens are dealt round the ranks, carrying on from one document to the next. However short the
// documents are, the ranks' counts then differ by at most one.
Zigzag::Zigzag(std::vector<Document> documents, int ranks)
    : documents_(std::move(documents)), ranks_(ranks), tokens_(ranks) {
  int64_t total = 0;
  for (const Document& document : documents_) {
    first_favoured_.push_back(static_cast<int>(total % ranks));
    total += document.offsets.size();
  }
  for (int rank = 0; rank < ranks; ++rank) tokens_[rank] = part_of(total, ranks, rank).size();
}

std::vector<Zigzag::Chunk> Zigzag::chunks(int rank) const {
  std::vector<Chunk> result;
  for (size_t i = 0; i < documents_.size(); ++i) {
    const Range whole = documents_[i].offsets;
    const int64_t base = whole.size() / (int64_t{2} * ranks_);
    const int64_t leftover = whole.size() % (int64_t{2} * ranks_);
    // The tokens that the ranks below `end` take from one side, when `extra` of them get one more.
    const auto taken = [&](int end, int64_t extra) {
      const Range favoured = Range{0, std::clamp<int64_t>(extra, 0, ranks_)}.shifted(first_favoured_[i]);
      return base * end + favoured.overlap({0, end}).size() +
             favoured.shifted(-ranks_).overlap({0, end}).size();
    };
    result.push_back({i, Range{taken(rank, leftover), taken(rank + 1, leftover)}.shifted(whole.begin)});
    result.push_back(
        {i, {whole.end - taken(rank + 1, leftover - ranks_), whole.end - taken(rank, leftover - ranks_)}});
  }
  return result;
}

std::vector<int32_t> Zigzag::places(int rank) const {
  std::vector<int32_t> result;
  for (const Chunk& chunk : chunks(rank)) {
    for (int64_t offset = chunk.offsets.begin; offset < chunk.offsets.end; ++offset) {
      result.insert(result.end(), {document(chunk).sample, static_cast<int32_t>(offset)});
    }
  }
  return result;
}

std::vector<int32_t> Zigzag::visible(int rank, int source, int64_t sliding_window) const {
  const std::vector<Chunk> queries = chunks(rank);
  const std::vector<Chunk> keys = chunks(source);
  std::vector<int32_t> bounds;
  int64_t first_row = 0;
  for (size_t pair = 0; pair < keys.size(); pair += 2) {
    const auto rows_below = [&](int64_t offset) {
      const Range earlier{0, offset};
      return static_cast<int32_t>(first_row + keys[pair].offsets.overlap(earlier).size() +
                                  keys[pair + 1].offsets.overlap(earlier).size());
    };
    for (const Range chunk : {queries[pair].offsets, queries[pair + 1].offsets}) {
      for (int64_t offset = chunk.begin; offset < chunk.end; ++offset) {
        bounds.insert(bounds.end(), {rows_below(sliding_window > 0 ? offset + 1 - sliding_window : 0),
                                     rows_below(offset + 1)});
      }
    }
    first_row += keys[pair].offsets.size() + keys[pair + 1].offsets.size();
  }
  return bounds;
}

}  // namespace weft::parallel
