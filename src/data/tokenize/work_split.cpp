#include "data/tokenize/work_split.hpp"

#include <algorithm>
#include <bit>
#include <queue>

#include "base/range.hpp"

namespace weft::data {
namespace {

constexpr int64_t kSmallestPartBytes = 1 << 20, kLargestPartBytes = 64 << 20;
constexpr int64_t kPartsWanted = 4096;
// Shorter texts are encoded in memory. The packed size hides the true one, so its limit is far lower.
constexpr int64_t kShortTextBytes = 8 << 20, kShortPackedTextBytes = 64 << 10;
// Opening a file costs about as much as encoding this much.
constexpr int64_t kFileCostBytes = 1 << 10;
// About what gzip and zstd make of prose.
constexpr int64_t kPackingRatio = 3;

int64_t cost_of(const InputSpan& span, const std::vector<io::RawFile>& files) {
  const bool packed = io::has_packed_name(files[span.first_file].path);
  return span.bytes * (packed ? kPackingRatio : 1) + static_cast<int64_t>(span.file_count) * kFileCostBytes;
}

}  // namespace

int64_t choose_part_bytes(const std::vector<io::RawFile>& files) {
  uint64_t total = 0;
  for (const io::RawFile& file : files) total += file.bytes;
  // A power of two, so that mending one file rarely changes the parts of the others.
  return std::clamp(static_cast<int64_t>(std::bit_floor(total / kPartsWanted)), kSmallestPartBytes,
                    kLargestPartBytes);
}

std::vector<InputSpan> cut_into_spans(const std::vector<io::RawFile>& files, const std::string& ranged,
                                      int64_t part_bytes) {
  using Kind = InputSpan::Kind;
  std::vector<InputSpan> spans;
  bool group_is_open = false;
  for (size_t index = 0; index < files.size(); ++index) {
    const io::RawFile& file = files[index];
    const bool is_text = file.format() == io::RawFormat::text;
    const int64_t text_limit = io::has_packed_name(file.path) ? kShortPackedTextBytes : kShortTextBytes;
    const bool small =
        !file.is_pipe() && file.bytes <= std::min(part_bytes, is_text ? text_limit : part_bytes);
    if (small && group_is_open && cost_of(spans.back(), files) + file.bytes <= part_bytes) {
      ++spans.back().file_count;
      spans.back().bytes += file.bytes;
    } else if (!small && ranged[index] != 0) {
      for (int64_t begin = 0; begin < file.bytes; begin += part_bytes) {
        spans.push_back({Kind::range, index, 1, begin, std::min(part_bytes, file.bytes - begin)});
      }
    } else {
      spans.push_back({is_text && !small ? Kind::long_text : Kind::files, index, 1, 0, file.bytes});
    }
    group_is_open = small;
  }
  return spans;
}

std::vector<SpanShare> assign_spans(const std::vector<io::RawFile>& files,
                                    const std::vector<InputSpan>& spans, int64_t part_bytes, int rank,
                                    int ranks) {
  int64_t total = 0;
  for (const InputSpan& span : spans) total += cost_of(span, files);
  const int64_t fair_share = std::max(part_bytes, total / ranks);

  using Load = std::pair<int64_t, int>;  // And the rank that bears it.
  std::priority_queue<Load, std::vector<Load>, std::greater<>> idlest;
  for (int each = 0; each < ranks; ++each) idlest.emplace(0, each);

  std::vector<SpanShare> shares;
  for (size_t index = 0; index < spans.size(); ++index) {
    const InputSpan& span = spans[index];
    if (files[span.first_file].is_pipe()) {
      if (rank == 0) shares.push_back({.span = index});
      continue;
    }
    // A team reads its span several times over, so only a span above a rank's fair share gets one.
    const int64_t cost = cost_of(span, files);
    const bool divisible = span.kind == InputSpan::Kind::files && span.file_count == 1 &&
                           files[span.first_file].format() != io::RawFormat::text;
    std::vector<Load> team(divisible ? std::min<int64_t>(ceil_div(cost, fair_share), ranks) : 1);
    for (Load& member : team) {
      member = idlest.top();
      idlest.pop();
    }
    for (int member = 0; member < std::ssize(team); ++member) {
      if (team[member].second == rank) shares.push_back({index, member, static_cast<int>(team.size())});
      idlest.emplace(team[member].first + cost / std::ssize(team), team[member].second);
    }
  }
  return shares;
}

}  // namespace weft::data
