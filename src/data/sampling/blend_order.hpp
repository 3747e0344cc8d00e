// Which source of a blend gives sequence n, and which of its sequences: a pure function of n.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::data {

// Whole numbers above 0 in the proportions of `weights`, which add up to less than 2^31.
std::vector<int64_t> whole_shares(const std::vector<double>& weights);

// Halves the sources again and again, and shares the sequences between two halves by Bresenham's algorithm.
// So after any number of them, each source is within half a sequence per halving of its exact share.
class BlendOrder {
 public:
  struct Turn {
    size_t source = 0;
    int64_t position = 0;  // The sequences that this source has given before.
  };

  explicit BlendOrder(const std::vector<int64_t>& shares);

  Turn turn(int64_t number) const;
  // How many of the first `count` sequences come from `source`.
  int64_t taken(size_t source, int64_t count) const;

 private:
  int64_t in_first_half(size_t begin, size_t end, int64_t count) const;

  std::vector<int64_t> shares_before_{0};
};

// A source that a run reads, or once read.
struct SourceState {
  std::string identity, path;
  int64_t share = 0;
  int64_t start = 0;    // Its position when the present blend began.
  int64_t shuffle = 0;  // Tells its shuffle from those of the others.
};

// What a resume needs to know of the order. It changes only when the sources or their weights do.
struct BlendState {
  int64_t since = 0;  // The number of the sequence with which the present blend began.
  std::vector<SourceState> sources, retired;
};

// The state for going on at sequence `number` with `sources`, of which identity, path and share are read. One
// that `before` knows, by content or else by path, keeps its position and its shuffle.
BlendState continue_blend(const BlendState& before, int64_t number, std::vector<SourceState> sources);

BlendOrder order_of(const std::vector<SourceState>& sources);

}  // namespace weft::data
