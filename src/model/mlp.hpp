// A block's feed-forward network, plain or gated.
#pragma once

#include "model/context.hpp"

namespace weft {

class Mlp {
 public:
  struct Record {
    Tensor hidden;     // Before the activation.
    Tensor activated;  // Absent with selective recomputation.
  };

  Mlp(Context& context, UnitId unit, int layer, const std::string& prefix);

  // x, residual: [tokens, width]. Returns residual + the network's output, or in a replay nothing.
  Tensor forward(int micro_batch, const Tensor& x, const Tensor& residual, Mode mode, Record& record) const;
  // Returns the gradient of x.
  Tensor backward(int micro_batch, const Tensor& x, Record record, const Tensor& dy,
                  WeightQueue& queue) const;

 private:
  Tensor activate(const Tensor& hidden) const;

  Context& context_;
  int layer_;
  Linear up_, down_;
};

}  // namespace weft
