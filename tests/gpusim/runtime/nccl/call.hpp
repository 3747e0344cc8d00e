// What one NCCL call asks for, and the arithmetic of its result.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace weft::gpusim {

enum class Pattern : uint8_t { all_reduce, reduce_scatter, all_gather, point_to_point };

// What all parties to a call must agree on.
struct Terms {
  Pattern pattern = Pattern::point_to_point;
  ncclDataType_t type = ncclFloat32;
  uint64_t count = 0;  // The elements that go from one rank to one other.

  bool operator==(const Terms&) const = default;
  bool reduces() const { return pattern == Pattern::all_reduce || pattern == Pattern::reduce_scatter; }
  uint64_t element_bytes() const;
  uint64_t part_bytes() const { return count * element_bytes(); }
  std::string describe() const;
};

// parts: [ranks, terms.count]; output: [terms.count], overwritten. As in a ring, each addition rounds to the
// element type, and the order depends on the collective and the offset.
void sum_parts(const Terms& terms, int rank, int ranks, std::span<const std::byte> parts, std::byte* output);

}  // namespace weft::gpusim
