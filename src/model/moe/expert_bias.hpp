// The biases of this rank's experts. They are the weights of an input that is 1 for every row, so grouped
// GEMMs serve them too.
#pragma once

#include "parallel/tensor/parallel_context.hpp"

namespace weft::model {

class ExpertBias {
 public:
  // `ids` lie expert after expert. It does nothing without any, or unless it `is_used` on this rank.
  ExpertBias(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids, bool is_used);

  // T [rows, 1], for the calls below. Absent if it does nothing.
  Tensor ones(int64_t rows) const;

  // y and dy: T [rows, features], with `offsets` as in `GroupedMatmul`.
  void add(const Tensor& y, const Tensor& ones, const Tensor& offsets) const;
  void add_gradient(const Tensor& dy, const Tensor& ones, const Tensor& offsets) const;

 private:
  const parallel::ParallelContext& context_;
  std::vector<parallel::ParameterId> ids_;
};

}  // namespace weft::model
