#include "parallel/zero/parameter.hpp"

#include "base/error.hpp"

namespace weft::parallel {

LocalShape::LocalShape(const ParameterSpec& spec, int tp_rank, int tp_size)
    : rows(spec.rows()), cols(spec.cols()) {
  const Placement& placement = spec.placement;
  const Box whole{{0, rows}, {0, cols}};
  if (placement.axis == Axis::none) {
    sections.push_back({whole, whole});
    return;
  }
  WEFT_ASSERT(tp_size % placement.shards == 0);
  const auto along = placement.axis == Axis::rows ? &Box::rows : &Box::cols;
  const int64_t section_size = (whole.*along).size() / placement.sections;
  const Range piece = part_of(section_size, placement.shards, tp_rank / (tp_size / placement.shards));
  for (int section = 0; section < placement.sections; ++section) {
    Patch patch{whole, whole};
    patch.global.*along = piece.shifted(section * section_size);
    patch.local.*along = Range{0, piece.size()}.shifted(section * piece.size());
    sections.push_back(patch);
  }
  (placement.axis == Axis::rows ? rows : cols) = placement.sections * piece.size();
}

std::vector<Patch> LocalShape::patches(Range flat) const {
  std::vector<Patch> result;
  for (int64_t at = flat.begin; at < flat.end;) {
    const int64_t row = at / cols;
    const int64_t col = at % cols;
    const int64_t whole_rows = col == 0 ? (flat.end - at) / cols : 0;
    const Box box = whole_rows > 0 ? Box{{row, row + whole_rows}, {0, cols}}
                                   : Box{{row, row + 1}, {col, std::min(cols, col + flat.end - at)}};
    at += box.size();
    for (const Patch& section : sections) {
      const Box local = box.overlap(section.local);
      if (local.size() == 0) continue;
      result.push_back({{local.rows.shifted(section.global.rows.begin - section.local.rows.begin),
                         local.cols.shifted(section.global.cols.begin - section.local.cols.begin)},
                        local});
    }
  }
  return result;
}

}  // namespace weft::parallel
