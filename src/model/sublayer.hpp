// One half of a block: attention, an MLP or an MoE. It knows nothing of the norms, the dropout and the
// residual stream around it.
#pragma once

#include "model/config.hpp"
#include "model/forward_context.hpp"
#include "model/linear/linear.hpp"

namespace weft::model {

// Where a sublayer stands. Only its constructor may use it.
struct BlockPlace {
  const parallel::ParallelContext& context;
  const DecoderConfig& config;
  parallel::UnitId unit;
  int layer;

  std::string name_of(const std::string& module) const {
    return config.names.blocks + "." + std::to_string(layer) + "." + module;
  }
  NormSpec named(NormSpec norm) const {
    norm.name = name_of(norm.name);
    return norm;
  }
};

class Sublayer {
 public:
  struct Input {
    Tensor x;       // [tokens, hidden], as all tensors between layers are split
    Tensor addend;  // Optional, as x. The last kernel adds it to the output if that costs nothing.
    parallel::Mode mode = parallel::Mode::train;
    bool needs_output = true;
  };
  struct Output {
    OpenSum sum;
    std::unique_ptr<parallel::Saved> saved;
    GemmOperand x;  // The input, as the backward pass would like it. That also takes the plain tensor.
  };

  virtual ~Sublayer() = default;

  virtual Output forward(ForwardContext& forward, const Input& input) const = 0;
  // Returns the gradient of x. `saved` and dy are its own, so that it can free them early. It must not write
  // to dy.
  virtual Tensor backward(ForwardContext& forward, const GemmOperand& x,
                          std::unique_ptr<parallel::Saved> saved, Tensor dy,
                          parallel::WgradQueue& queue) const = 0;
};

}  // namespace weft::model
