// The one door to GEMMs with a weight. Whatever changes how a weight is multiplied belongs here, and then
// serves linear layers under every tp plan, the experts, the router and the head.
#pragma once

#include <vector>

#include "parallel/tensor/parallel_context.hpp"

namespace weft::model {

// The members of `Matmul` of the same names.
struct Epilogue {
  Tensor bias, addend, activated, preactivation;
  Activation activation = Activation::gelu_tanh;
};

// As in `GroupedMatmul`, where the weight is a stack of experts. Otherwise empty.
using ExpertOffsets = std::vector<int32_t>;

// This rank's shards of some matrices [out, in] with one input, as one matrix. It never communicates.
class Weight {
 public:
  // `ids` rise. An `input_major` weight is one matrix, stored [in, out].
  Weight(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids,
         bool input_major = false);

  // The part of the first matrix that this rank holds.
  Box own_box() const { return context_.store.local_shape(ids_.front()).boxes.front(); }
  parallel::Axis split_axis() const { return context_.store.spec(ids_.front()).placement.axis; }

  // y = x·Wᵀ. x: T [tokens, in]; y: T or fp32 [tokens, out].
  void fprop(const Tensor& x, const Tensor& y, const Epilogue& epilogue = {},
             const ExpertOffsets& offsets = {}) const;
  // dx = dy·W. dy: T [tokens, out]; dx: T [tokens, in].
  void dgrad(const Tensor& dy, const Tensor& dx, const Epilogue& epilogue = {},
             const ExpertOffsets& offsets = {}) const;
  // Adds dyᵀ·x to the gradients of the matrices that are not frozen.
  void wgrad(const Tensor& x, const Tensor& dy, const ExpertOffsets& offsets = {}) const;

 private:
  // Matrices that the store keeps end to end take one GEMM.
  struct Joined {
    std::vector<parallel::ParameterId> ids;
    int64_t first_output = 0, outputs = 0;
  };

  Tensor outputs_of(const Joined& joined, const Tensor& all) const;
  void run(const Matmul& call, const ExpertOffsets& offsets) const;

  const parallel::ParallelContext& context_;
  std::vector<parallel::ParameterId> ids_;
  bool input_major_;
  std::vector<Joined> joined_;
};

}  // namespace weft::model
