// A linear layer, y = x·Wᵀ + bias, whole or split over the tensor ranks.
#pragma once

#include <string>
#include <vector>

#include "parallel/pipeline/stage.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::parallel {

// After Shoeybi et al., "Megatron-LM", 2019. A column layer and then a row layer need one sum between them.
enum class Split : uint8_t {
  none,
  column,    // By output features, which stay split. The input is as it is between layers.
  row,       // By input features, which come split. The output is as it is between layers.
  gathered,  // A column layer that gathers its output features.
  sliced,    // A row layer that takes its own features from a whole input.
};

struct LinearSpec {
  // Named projections of the one input, such as Q, K and V. The output has them side by side.
  struct Projection {
    std::string name;
    int64_t features = 0;
    // For a column layer, as in `Placement`. No count of shards means one for each tensor rank.
    int shards = 0;
    int sections = 1;
  };
  std::vector<Projection> projections;
  int64_t in_features = 0;
  bool has_bias = false;
  bool input_major = false;  // The weight is stored [in, out], as GPT-2 does.
  float init_std = 0;        // Of fresh weights.
  Split split = Split::none;
};

// What to do with the product before it is stored. Each is fused where the device can.
struct Epilogue {
  Dropout dropout;
  Tensor places;     // For the dropout.
  Tensor residual;   // Added last.
  Tensor activated;  // Output: the activation of y, gated if half as wide. Not together with the others.
  Activation activation = Activation::gelu_tanh;
  // If set, a sum that the product could not fuse is left here for the caller to run. Not with `activated`.
  BiasDropoutAdd* deferred = nullptr;
};

class Linear {
 public:
  Linear(const ParallelContext& context, UnitId unit, const LinearSpec& spec);

  // On this rank.
  int64_t out_features() const {
    return split_ == Split::gathered ? whole_features_.back().end : own_features_.back().end;
  }
  // x: [tokens, in]; returns [tokens, out]. `tokens` counts the micro-batch's, of which a tensor that is as
  // it is between layers may have only a part.
  Tensor forward(const Tensor& x, int64_t tokens, const Epilogue& epilogue = {}) const;
  // dy is the gradient of x·Wᵀ + bias: undoing the epilogue is up to the caller. Returns dx.
  Tensor backward(const Tensor& x, const Tensor& dy, WgradQueue& queue) const;
  // The same where x is the activation of `preactivation`, which is overwritten with its own gradient.
  void backward_through(Activation activation, const Tensor& preactivation, const Tensor& x, const Tensor& dy,
                        WgradQueue& queue) const;

 private:
  Tensor forward_whole(const Tensor& x, const Epilogue& epilogue) const;
  Tensor forward_column(const Tensor& x, int64_t tokens, const Epilogue& epilogue) const;
  Tensor forward_gathered(const Tensor& x, const Epilogue& epilogue) const;
  Tensor forward_row(const Tensor& x, const Epilogue& epilogue) const;
  // What the product could not fuse.
  void finish(const Tensor& y, const Tensor& bias, const Epilogue& epilogue) const;
  Tensor backward_column(const Tensor& x, const Tensor& dy, WgradQueue& queue) const;
  Tensor backward_row(const Tensor& x, const Tensor& dy, WgradQueue& queue, const Matmul& fused = {}) const;
  Tensor own_input(const Tensor& x) const {
    return split_ == Split::sliced ? x.slice_cols(context_.own_part(x.cols)) : x;
  }
  void queue_gradients(WgradQueue& queue, const Tensor& x, const Tensor& dy, const Tensor& dy_of_bias) const;

  int64_t features_of(const Tensor& weight) const { return input_major_ ? weight.cols : weight.rows; }
  Tensor joined_bias() const;
  void multiply(const Tensor& x, const Matmul& into) const;
  void multiply_backward(const Tensor& dy, const Matmul& into) const;
  void add_weight_gradients(const Tensor& x, const Tensor& dy) const;
  void add_bias_gradients(const Tensor& dy) const;

  ParallelContext context_;
  bool input_major_;
  Split split_;
  // Each projection's columns in the whole output, and in this rank's product.
  std::vector<Range> whole_features_, own_features_;
  std::vector<ParameterId> weights_, biases_;
};

}  // namespace weft::parallel
