// Sums over a whole grid. Blocks leave partial sums in a workspace and a second kernel adds those in order,
// since atomics would add them in a different order each time.
#pragma once

#include "cuda/queue.hpp"

namespace weft::cuda {

// total += the sum of terms. terms: fp64 [1, n]; total: fp64 [1, 1].
void add_total(const Queue& queue, const Tensor& terms, const Tensor& total);

// sums[0, c] += the sum of dy·(x − mean)·rstd over every row and group. The operands are a NormBackward's.
void add_normalized_column_sums(const Queue& queue, const Tensor& dy, const Tensor& x, const Tensor& mean,
                                const Tensor& rstd, const Tensor& sums);

}  // namespace weft::cuda
