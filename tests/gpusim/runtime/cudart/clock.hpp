// A vector clock: for each stream, how many of its operations come before some moment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weft::gpusim {

class Clock {
 public:
  uint64_t operator[](size_t stream) const { return stream < counts_.size() ? counts_[stream] : 0; }

  void raise(size_t stream, uint64_t count) {
    if (stream >= counts_.size()) counts_.resize(stream + 1);
    counts_[stream] = std::max(counts_[stream], count);
  }

  void merge(const Clock& other) {
    for (size_t stream = 0; stream < other.counts_.size(); ++stream) raise(stream, other[stream]);
  }

  bool covers(const Clock& other) const {
    for (size_t stream = 0; stream < other.counts_.size(); ++stream)
      if (other[stream] > (*this)[stream]) return false;
    return true;
  }

 private:
  std::vector<uint64_t> counts_;
};

}  // namespace weft::gpusim
