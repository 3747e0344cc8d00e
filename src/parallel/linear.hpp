// A linear layer, y = x·Wᵀ + bias.
#pragma once

#include <string>
#include <vector>

#include "parallel/stage.hpp"

namespace weft {

// What a layer needs of the rank that it runs on.
struct Site {
  Device& device;
  Mesh& mesh;
  ParameterStore& store;

  Tensor activation(int64_t rows, int64_t cols) const {
    return device.allocate(store.options().compute_type, rows, cols);
  }
};

struct LinearSpec {
  // Named projections of the one input, such as Q, K and V. The output has them side by side.
  struct Projection {
    std::string name;
    int64_t features = 0;
  };
  std::vector<Projection> projections;
  int64_t in_features = 0;
  bool has_bias = false;
  bool input_major = false;  // The weight is stored [in, out], as GPT-2 does.
  float deviation = 0;       // Of fresh weights.
};

// What to do with the product before it is stored. Each is fused where the device can.
struct Epilogue {
  Dropout dropout;
  Tensor places;     // For the dropout.
  Tensor residual;   // Added last.
  Tensor activated;  // Output: the activation of y. Not together with the others.
  Activation activation = Activation::gelu_tanh;
};

class Linear {
 public:
  Linear(const Site& site, UnitId unit, const LinearSpec& spec);

  int64_t out_features() const { return out_features_; }
  // x: [tokens, in]; returns [tokens, out].
  Tensor forward(const Tensor& x, const Epilogue& epilogue = {}) const;
  // dy is the gradient of x·Wᵀ + bias: undoing the epilogue is up to the caller. Returns dx.
  Tensor backward(const Tensor& x, const Tensor& dy, WeightQueue& queue) const;

 private:
  int64_t features_of(const Tensor& weight) const { return input_major_ ? weight.cols : weight.rows; }
  Tensor joined_bias() const;
  void multiply(const Tensor& x, const Matmul& into) const;
  void multiply_backward(const Tensor& dy, const Tensor& dx) const;
  void add_weight_gradients(const Tensor& x, const Tensor& dy) const;
  void add_bias_gradients(const Tensor& dy) const;

  Site site_;
  bool input_major_;
  int64_t out_features_ = 0;
  std::vector<ParameterId> weights_, biases_;
};

}  // namespace weft
