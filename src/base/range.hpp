// Index ranges, boxes, and the one rule for cutting a count into parts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace weft::inline base {

constexpr int64_t ceil_div(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t count, int64_t multiple) { return ceil_div(count, multiple) * multiple; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  constexpr bool empty() const { return end <= begin; }
  constexpr bool contains(int64_t index) const { return begin <= index && index < end; }
  constexpr Range shifted(int64_t by) const { return {begin + by, end + by}; }
  constexpr Range overlap(Range other) const {
    const int64_t first = std::max(begin, other.begin);
    return {first, std::max(first, std::min(end, other.end))};
  }
  constexpr bool operator==(const Range&) const = default;
};

// Part `index` of `count` things cut into `parts`. The first count % parts parts get one more.
constexpr Range part_of(int64_t count, int64_t parts, int64_t index) {
  const int64_t base = count / parts;
  const int64_t extra = count % parts;
  const int64_t begin = index * base + std::min(index, extra);
  return {begin, begin + base + (index < extra ? 1 : 0)};
}

// A rectangle of a matrix. A vector counts as one row.
struct Box {
  Range rows;
  Range cols;

  constexpr int64_t size() const { return rows.size() * cols.size(); }
  constexpr Box overlap(const Box& other) const {
    return {rows.overlap(other.rows), cols.overlap(other.cols)};
  }
  constexpr bool operator==(const Box&) const = default;
};

constexpr int64_t kPieceElements = int64_t{1} << 20;  // 4 MiB of fp32.

// Cuts a box into pieces of at most `max_elements`: runs of its rows, or parts of one row if a row is
// longer than that. The pieces' dense elements, one piece after another, are the box's dense elements.
std::vector<Box> cut_into_pieces(const Box& box, int64_t max_elements = kPieceElements);

}  // namespace weft::inline base
