// The one door to GEMMs with a weight. Whatever changes how a weight is multiplied belongs here, and then
// serves linear layers under every tp plan, the experts, the router and the head.
#pragma once

#include <string>
#include <vector>

#include "model/linear/gemm_operand.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::model {

// The members of `Matmul` of the same names.
struct Epilogue {
  Tensor bias, addend, activated, preactivation;
  Activation activation = Activation::gelu_tanh;
};

struct WeightOptions {
  bool input_major = false;  // It is one matrix, stored [in, out].
  int experts = 1;           // If more, or if its calls have offsets, it is a stack of so many.
  bool takes_fp8 = false;    // In an fp8 run, if its sizes allow.
};

// This rank's shards of some matrices [out, in] with one input, as one matrix. It never communicates.
// `offsets` are as in `GroupedMatmul`, for a stack of experts.
class Weight {
 public:
  // `ids` rise.
  Weight(const parallel::ParallelContext& context, std::vector<parallel::ParameterId> ids,
         const WeightOptions& options = {});

  const std::vector<parallel::ParameterId>& ids() const { return ids_; }
  // The part of the first matrix that this rank holds.
  Box own_box() const { return context_.store.local_shape(ids_.front()).boxes.front(); }
  parallel::Axis split_axis() const { return context_.store.spec(ids_.front()).placement.axis; }

  // Makes the FP8 copies for these uses in one pass. That saves time, and changes no bit.
  GemmOperand prepare(const Tensor& x, Uses uses, const Tensor& offsets = {}) const;
  // The same for the gradient of x's output. It is prepared for wgrad if x is.
  GemmOperand prepare_gradient(const Tensor& dy, const GemmOperand& x, bool for_dgrad = true,
                               const Tensor& offsets = {}) const;

  // y = x·Wᵀ. x: T [tokens, in]; y: T [tokens, out], or outside FP8 also fp32.
  void fprop(const GemmOperand& x, const Tensor& y, const Epilogue& epilogue = {},
             const Tensor& offsets = {}) const;
  // dx = dy·W. dy: T [tokens, out]; dx: T [tokens, in].
  void dgrad(const GemmOperand& dy, const Tensor& dx, const Epilogue& epilogue = {},
             const Tensor& offsets = {}) const;
  // Adds dyᵀ·x to the gradients of the matrices that are not frozen.
  void wgrad(const GemmOperand& x, const GemmOperand& dy, const Tensor& offsets = {}) const;

 private:
  // Matrices that the store keeps end to end take one GEMM.
  struct Joined {
    std::vector<parallel::ParameterId> ids;
    int64_t first_output = 0, outputs = 0;
    bool is_packed = false;
  };

  Tensor outputs_of(const Joined& joined, const Tensor& all) const;
  GemmOperand quantized(Quantize call, Uses uses) const;
  Fp8Matrix plain_copy(const GemmOperand& x) const;
  Tensor unpacked(const Joined& joined) const;
  Fp8Matrix in_fp8(const Joined& joined, bool is_dgrad) const;
  void multiply(Matmul call, const Fp8Matrix& a, const Joined& joined, bool is_dgrad,
                const Tensor& offsets) const;
  void run(const Matmul& call, const Tensor& offsets) const;

  const parallel::ParallelContext& context_;
  std::vector<parallel::ParameterId> ids_;
  bool input_major_;
  int experts_;
  bool is_fp8_ = false, trains_ = false;
  std::vector<Joined> joined_;
};

// A note for people, if some matrices stay in bf16 because FP8 cannot take their sizes. Otherwise empty.
std::string describe_unfit_for_fp8(const parallel::ParameterRegistry& parameters);

}  // namespace weft::model
