// LayerNorm or RMSNorm, over whole rows or over each head.
#pragma once

#include <optional>

#include "model/config.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::model {

class NormLayer {
 public:
  struct Record {
    Tensor x, mean, rstd;
    Tensor y;  // Only if the rows are split.
  };

  // `spec` has the whole name. If the placement splits the weight, each tensor rank has a part of every row.
  NormLayer(const parallel::ParallelContext& context, parallel::UnitId unit, const NormSpec& spec,
            int64_t width, const parallel::Placement& placement);

  // x: [tokens, width]
  Tensor forward(const Tensor& x, Record& record) const { return forward_after({.y = x}, record); }
  // The same for the output of `sum`, which runs in the same kernel if it has an x.
  Tensor forward_after(const BiasDropoutAdd& sum, Record& record) const {
    Tensor y = context_.device.allocate_like(sum.y);
    run({.x = sum.y, .y = y, .sum = sum}, record);
    return y;
  }
  // x and y: [tokens, heads·width]. `rope` is as in `Norm`.
  void forward_heads(const Tensor& x, Record& record, const Tensor& y, const Rope& rope) const {
    run({.x = x, .y = y, .rope = rope}, record);
  }
  // The forward pass's output once more.
  Tensor repeat(const Record& record) const;
  // dx may be dy. `addend`, if it is given, is added to it. `rope` is as in `NormBackward`.
  void backward(const Record& record, const Tensor& dy, const Tensor& dx, const Tensor& addend = {},
                const Rope& rope = {}) const;

 private:
  void run(Norm call, Record& record) const;
  Tensor weight() const;
  // The sums of a·b over all the parts of a row.
  SplitNorm across_ranks(const Tensor& a, const Tensor& b) const;

  const parallel::ParallelContext& context_;
  int64_t width_;
  float epsilon_, gain_offset_;
  bool is_split_;
  std::optional<parallel::ParameterId> weight_;
  std::optional<parallel::ParameterId> bias_;  // LayerNorm's.
};

}  // namespace weft::model
