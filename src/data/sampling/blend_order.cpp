#include "data/sampling/blend_order.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.hpp"

namespace weft::data {
namespace {

// Every number up to 16 divides it, and so do 100 and 1000, which keeps the usual ratios exact.
constexpr double kAllShares = 720720.0 * 2000;

bool same_blend(const std::vector<SourceState>& a, const std::vector<SourceState>& b) {
  return std::ranges::equal(a, b, [](const SourceState& x, const SourceState& y) {
    return x.identity == y.identity && x.share == y.share;
  });
}

}  // namespace

std::vector<int64_t> whole_shares(const std::vector<double>& weights) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int64_t> shares;
  shares.reserve(weights.size());
  for (const double weight : weights)
    shares.push_back(std::max<int64_t>(1, std::llround(weight / total * kAllShares)));
  return shares;
}

BlendOrder::BlendOrder(const std::vector<int64_t>& shares) {
  for (const int64_t share : shares) shares_before_.push_back(shares_before_.back() + share);
  WEFT_ASSERT(!shares.empty() && std::ranges::min(shares) > 0 && shares_before_.back() <= INT32_MAX);
}

// count * half / whole, rounded, in steps that stay within 64 bits.
int64_t BlendOrder::in_first_half(size_t begin, size_t end, int64_t count) const {
  const int64_t whole = shares_before_[end] - shares_before_[begin];
  const int64_t half = shares_before_[std::midpoint(begin, end)] - shares_before_[begin];
  return count / whole * half + (count % whole * half + whole / 2) / whole;
}

BlendOrder::Turn BlendOrder::turn(int64_t number) const {
  size_t begin = 0;
  for (size_t end = shares_before_.size() - 1; end - begin > 1;) {
    const int64_t earlier = in_first_half(begin, end, number);
    const bool goes_first = in_first_half(begin, end, number + 1) > earlier;
    number = goes_first ? earlier : number - earlier;
    (goes_first ? end : begin) = std::midpoint(begin, end);
  }
  return {begin, number};
}

int64_t BlendOrder::taken(size_t source, int64_t count) const {
  for (size_t begin = 0, end = shares_before_.size() - 1; end - begin > 1;) {
    const int64_t first = in_first_half(begin, end, count);
    const bool is_first = source < std::midpoint(begin, end);
    count = is_first ? first : count - first;
    (is_first ? end : begin) = std::midpoint(begin, end);
  }
  return count;
}

BlendOrder order_of(const std::vector<SourceState>& sources) {
  std::vector<int64_t> shares(sources.size());
  std::ranges::transform(sources, shares.begin(), &SourceState::share);
  return BlendOrder(shares);
}

BlendState continue_blend(const BlendState& before, int64_t number, std::vector<SourceState> sources) {
  if (before.sources.empty() || same_blend(before.sources, sources)) {
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i].start = before.sources.empty() ? 0 : before.sources[i].start;
      sources[i].shuffle = before.sources.empty() ? static_cast<int64_t>(i) : before.sources[i].shuffle;
    }
    return {before.since, std::move(sources), before.retired};
  }

  std::vector<SourceState> known = before.sources;
  const BlendOrder order = order_of(known);
  for (size_t i = 0; i < known.size(); ++i) known[i].start += order.taken(i, number - before.since);
  known.insert(known.end(), before.retired.begin(), before.retired.end());
  int64_t next_shuffle = std::ranges::max(known, {}, &SourceState::shuffle).shuffle + 1;

  std::vector<bool> is_new(sources.size(), true);
  const auto inherit = [&](const auto& matches) {
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!is_new[i]) continue;
      const auto old = std::ranges::find_if(known, [&](const auto& one) { return matches(one, sources[i]); });
      if (old == known.end()) continue;
      sources[i].start = old->start;
      sources[i].shuffle = old->shuffle;
      is_new[i] = false;
      known.erase(old);
    }
  };
  inherit([](const auto& a, const auto& b) { return a.identity == b.identity && a.path == b.path; });
  inherit([](const auto& a, const auto& b) { return a.identity == b.identity; });
  inherit([](const auto& a, const auto& b) { return a.path == b.path; });
  // Without a blend the position is the run's, and passes to whatever data takes the place of the old.
  const bool replaces = before.sources.size() == 1 && sources.size() == 1;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!is_new[i]) continue;
    sources[i].start = replaces ? known.front().start : 0;
    sources[i].shuffle = replaces ? known.front().shuffle : next_shuffle++;
  }
  return {number, std::move(sources), std::move(known)};
}

}  // namespace weft::data
