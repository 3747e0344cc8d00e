// A linear layer, y = x·Wᵀ + bias: a `Weight`, perhaps with a `Lora`, and the collectives that its split over
// the tensor ranks needs.
#pragma once

#include <string>
#include <vector>

#include "model/linear/lora.hpp"
#include "parallel/layer.hpp"

namespace weft::model {

struct LinearSpec {
  // Named projections of the one input, such as Q, K and V. The output has them side by side.
  struct Projection {
    std::string name;
    int64_t features = 0;
    // For a column layer, as in `Placement`. No count of shards means one for each tensor rank.
    int shards = 0;
    std::vector<int64_t> sections{};
  };
  std::vector<Projection> projections;
  int64_t in_features = 0;
  bool has_bias = false;
  bool input_major = false;
  float init_std = 0;
  parallel::Split split =
      parallel::Split::none;  // With none, it goes from one tensor between layers to another.
  std::optional<LoraSpec> lora{};
  parallel::Role role = parallel::Role::hidden;
};

// An output, y + bias, whose last additions are left to a kernel that has to pass over it anyway.
struct OpenSum {
  Tensor y;
  Tensor bias;                // Absent if y has it.
  bool has_epilogue = false;  // The GEMM took the addend or the activation that it was offered.
};

// A call's `context` gives an adapter its dropout.
class Linear {
 public:
  Linear(const parallel::ParallelContext& context, parallel::UnitId unit, const LinearSpec& spec);

  // On this rank.
  int64_t out_features() const {
    return split_ == parallel::Split::gathered ? whole_features_.back().end : own_features_.back().end;
  }
  // As `Weight::prepare`, unless this rank multiplies something other than x.
  GemmOperand prepare(const Tensor& x, Uses uses) const;
  // x: [tokens, in]; returns [tokens, out], and fills `activated` if it is given. `tokens` counts the
  // micro-batch's, of which a sequence-parallel tensor has only a part.
  Tensor forward(const GemmOperand& x, int64_t tokens, const Tensor& activated = {},
                 Activation activation = {}, ForwardContext* context = nullptr) const;
  // The same for a layer that writes to the residual stream. `addend` is optional.
  OpenSum forward_open(const GemmOperand& x, int64_t tokens, const Tensor& addend,
                       ForwardContext* context = nullptr) const {
    return project(x, tokens, {.addend = addend}, mask_in(context));
  }
  // dy is the gradient of x·Wᵀ + bias. Returns dx.
  Tensor backward(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                  ForwardContext* context = nullptr) const;
  // The same where x is the activation of `preactivation`, which is overwritten with its own gradient.
  void backward_through(Activation activation, const Tensor& preactivation, const GemmOperand& x,
                        const Tensor& dy, parallel::WgradQueue& queue,
                        ForwardContext* context = nullptr) const;

 private:
  std::vector<parallel::ParameterId> declare(parallel::UnitId unit, const LinearSpec& spec);
  OpenSum project(const GemmOperand& x, int64_t tokens, Epilogue epilogue, const Lora::Mask& mask) const;
  Lora::Mask mask_in(ForwardContext* context) const;
  // The adapter's term comes first, so that the weight's GEMM can still end in an activation.
  void fprop(const GemmOperand& x, const Tensor& y, Epilogue epilogue, const Lora::Mask& mask) const;
  void dgrad(const GemmOperand& dy, const Tensor& dx, Epilogue epilogue, const Lora::Mask& mask) const;
  Tensor backward_column(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                         const Lora::Mask& mask) const;
  Tensor backward_row(const GemmOperand& x, const Tensor& dy, parallel::WgradQueue& queue,
                      const Lora::Mask& mask, const Epilogue& epilogue = {}) const;
  Tensor own_features_of(const Tensor& x) const {
    return split_ == parallel::Split::sliced ? x.slice_cols(context_.own_part(x.cols)) : x;
  }
  GemmOperand own_input(const GemmOperand& x) const {
    return split_ == parallel::Split::sliced ? own_features_of(x.values) : x;
  }
  // `gathered` came from `own`, and is the same tokens unless those are split over the tensor ranks.
  GemmOperand as_operand(const Tensor& gathered, const GemmOperand& own) const {
    return context_.sequence_parallel ? gathered : own;
  }
  void queue_wgrad(parallel::WgradQueue& queue, const GemmOperand& x, const GemmOperand& dy,
                   const Tensor& dy_of_bias, const Lora::Mask& mask) const;
  Tensor joined_bias() const;

  const parallel::ParallelContext& rank_;
  parallel::Split split_;
  parallel::ParallelContext
      context_;  // The rank's, except that a layer which is not split gathers no tokens.
  // Each projection's columns in the whole output, and in this rank's.
  std::vector<Range> whole_features_, own_features_;
  std::vector<parallel::ParameterId> biases_;
  Weight weight_;
  std::optional<Lora> lora_;
};

}  // namespace weft::model
