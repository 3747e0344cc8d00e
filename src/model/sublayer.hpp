// One branch of a block, such as attention, an MLP or an MoE. It knows nothing of the norms, the dropout and
// the residual stream around it.
#pragma once

#include "model/config.hpp"
#include "model/forward_context.hpp"
#include "model/linear/linear.hpp"
#include "model/norm_layer.hpp"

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
    if (!norm.name.empty()) norm.name = name_of(norm.name);
    return norm;
  }
  std::optional<NormLayer> norm(const std::optional<NormSpec>& spec, int64_t width,
                                const parallel::Placement& placement) const {
    if (!spec) return {};
    return NormLayer(context, unit, named(*spec), width, placement);
  }
  // For a tensor between layers.
  std::optional<NormLayer> norm(const std::optional<NormSpec>& spec) const {
    return norm(spec, config.hidden_size, context.between_layers());
  }
  // With the model's and the run's settings. One that `ends` a branch writes to the residual stream.
  LinearSpec linear(std::vector<LinearSpec::Projection> projections, int64_t in_features,
                    parallel::Split split, bool has_bias, bool ends = false) const {
    for (LinearSpec::Projection& projection : projections) projection.name = name_of(projection.name);
    return {.projections = std::move(projections),
            .in_features = in_features,
            .has_bias = has_bias,
            .input_major = config.input_major_weights,
            .init_std = ends ? config.residual_init_std : config.init_std,
            .split = split,
            .lora = config.tuning.lora};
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
