// Whole conversations, packed into sequences.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/range.hpp"
#include "io/tokens/corpus.hpp"

namespace weft::data {

// The bin of each item, by best fit in order of falling size. Bins are numbered in the order of their first
// items. Each size must be from 1 to `capacity`.
std::vector<int64_t> pack_bins(const std::vector<int64_t>& sizes, int64_t capacity);

class Packing {
 public:
  // A sequence holds at most `capacity` tokens. A longer conversation is left out, or with `truncates` loses
  // its end.
  Packing(const io::Corpus& conversations, int64_t capacity, bool truncates = false);

  int64_t sequences() const { return std::ssize(bounds_) - 1; }
  // The tokens of each conversation in that sequence.
  std::span<const Range> sequence(int64_t place) const {
    return std::span(packed_).subspan(bounds_[place], bounds_[place + 1] - bounds_[place]);
  }

  struct Counts {
    int64_t packed = 0, packed_tokens = 0;
    int64_t too_long = 0, longest = 0;
    int64_t without_loss = 0;  // Those that fit, or were cut to fit, but have no loss token.
    int64_t first_too_long = 0, first_without_loss = 0;  // As Corpus::unfiltered_index.
  };
  const Counts& counts() const { return counts_; }

 private:
  std::vector<Range> packed_;
  std::vector<int64_t> bounds_{0};
  Counts counts_;
};

}  // namespace weft::data
