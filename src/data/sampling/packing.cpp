#include "data/sampling/packing.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace weft::data {
namespace {

// A conversation ends with an answer as a rule, so the search starts there and seldom reads more than once.
bool has_loss_token(const io::Corpus& corpus, Range tokens) {
  constexpr int64_t kPiece = 64;
  std::vector<int32_t> ids;
  std::vector<uint8_t> marks;
  const int64_t first_target = tokens.begin + 1;
  for (int64_t end = tokens.end; end > first_target; end -= kPiece) {
    const int64_t begin = std::max(first_target, end - kPiece);
    ids.resize(end - begin);
    marks.resize(end - begin);
    corpus.read(begin, ids, marks);
    if (std::ranges::any_of(marks, [](uint8_t mark) { return (mark & io::kNoLoss) == 0; })) return true;
  }
  return false;
}

}  // namespace

std::vector<int64_t> pack_bins(const std::vector<int64_t>& sizes, int64_t capacity) {
  std::vector<size_t> by_size(sizes.size());
  std::iota(by_size.begin(), by_size.end(), 0);
  std::ranges::sort(by_size, {}, [&](size_t item) { return std::pair{-sizes[item], item}; });

  std::vector<int64_t> bins(sizes.size());
  std::multimap<int64_t, int64_t> bins_by_room;  // Equal keys keep the order of their insertion.
  int64_t opened = 0;
  for (const size_t item : by_size) {
    int64_t room = capacity;
    if (const auto tightest = bins_by_room.lower_bound(sizes[item]); tightest == bins_by_room.end()) {
      bins[item] = opened++;
    } else {
      room = tightest->first;
      bins[item] = tightest->second;
      bins_by_room.erase(tightest);
    }
    if (room > sizes[item]) bins_by_room.emplace(room - sizes[item], bins[item]);
  }

  std::vector<int64_t> numbers(opened, -1);
  int64_t next = 0;
  for (int64_t& bin : bins) {
    if (numbers[bin] < 0) numbers[bin] = next++;
    bin = numbers[bin];
  }
  return bins;
}

Packing::Packing(const io::Corpus& conversations, int64_t capacity, bool truncates) {
  std::vector<int64_t> starts, sizes;
  for (int64_t index = 0; index < conversations.document_count(); ++index) {
    Range tokens{conversations.document_start(index), conversations.document_start(index + 1)};
    counts_.longest = std::max(counts_.longest, tokens.size());
    if (tokens.size() > capacity) {
      if (counts_.too_long++ == 0) counts_.first_too_long = conversations.unfiltered_index(index);
      if (!truncates) continue;
      tokens.end = tokens.begin + capacity;
    }
    if (!has_loss_token(conversations, tokens)) {
      if (counts_.without_loss++ == 0) counts_.first_without_loss = conversations.unfiltered_index(index);
    } else {
      starts.push_back(tokens.begin);
      sizes.push_back(tokens.size());
      counts_.packed_tokens += tokens.size();
    }
  }
  counts_.packed = std::ssize(sizes);
  if (sizes.empty()) return;

  const std::vector<int64_t> bins = pack_bins(sizes, capacity);
  bounds_.resize(std::ranges::max(bins) + 2);
  for (const int64_t bin : bins) ++bounds_[bin + 1];
  std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
  std::vector<int64_t> next = bounds_;
  packed_.resize(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) packed_[next[bins[i]]++] = {starts[i], starts[i] + sizes[i]};
}

}  // namespace weft::data
