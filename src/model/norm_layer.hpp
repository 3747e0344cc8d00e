// LayerNorm or RMSNorm, over whole rows or over each head.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "model/context.hpp"

namespace weft::model {

class NormLayer {
 public:
  struct Record {
    Tensor x, mean, rstd;
  };

  NormLayer(Context& context, parallel::UnitId unit, const std::string& name, int64_t width,
            const parallel::Placement& placement);

  // x: [tokens, a multiple of the width]. Writes to y if one is given.
  Tensor forward(const Tensor& x, Record& record, Tensor y = {}) const {
    return forward_after({.y = x}, record, std::move(y));
  }
  // The same for the output of `sum`, which runs in the same kernel if it has an x.
  Tensor forward_after(const BiasDropoutAdd& sum, Record& record, Tensor y = {}) const;
  // The forward pass's output once more.
  Tensor repeat(const Record& record) const;
  // Turns dy into dx, in place, and adds `addend` to it.
  void backward(const Record& record, const Tensor& dy, const Tensor& addend = {}) const;

 private:
  Context& context_;
  int64_t width_;
  parallel::ParameterId weight_;
  std::optional<parallel::ParameterId> bias_;
};

}  // namespace weft::model
