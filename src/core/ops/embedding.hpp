// Looking up rows of a table. ops.hpp has the rules of all ops.
#pragma once

#include "core/device_traits.hpp"
#include "core/tensor.hpp"

namespace weft::inline core {

// y[t] = table[ids[t] − first_id], or zeros where the table lacks that row.
struct Lookup {
  Tensor table;  // T [rows, width]
  Tensor ids;    // i32 [tokens, 1]
  int64_t first_id = 0;
  Tensor y;                 // T [tokens, width]
  bool accumulate = false;  // Add to y.

  int64_t bytes() const { return (accumulate ? 3 : 2) * y.bytes(); }
};

struct LookupBackward {
  Tensor dy;     // T [tokens, width]
  Tensor ids;    // i32 [tokens, 1]
  Tensor order;  // i32 [tokens, 1]: the token numbers, stably sorted by id, so that no atomics are needed
  int64_t first_id = 0;
  Tensor dtable;  // fp32 [rows, width], added to

  int64_t bytes() const { return dy.bytes() + 2 * dy.size() * size_of(dtable.dtype); }  // If no id repeats.
  int64_t workspace(const DeviceModel& device) const;
};

}  // namespace weft::inline core
