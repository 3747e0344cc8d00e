#include "base/range.hpp"

#include "base/error.hpp"

namespace weft::inline base {

std::vector<Box> cut_into_pieces(const Box& box, int64_t max_elements) {
  WEFT_ASSERT(max_elements > 0);
  std::vector<Box> pieces;
  if (box.rows.empty() || box.cols.empty()) return pieces;
  const int64_t row_step = std::max<int64_t>(1, max_elements / box.cols.size());
  const int64_t col_step = std::min(max_elements, box.cols.size());
  for (int64_t row = box.rows.begin; row < box.rows.end; row += row_step) {
    for (int64_t col = box.cols.begin; col < box.cols.end; col += col_step) {
      pieces.push_back(box.overlap({{row, row + row_step}, {col, col + col_step}}));
    }
  }
  return pieces;
}

}  // namespace weft::inline base
