// What the decoder's layers share: the rank, the settings, and the pass that is under way.
#pragma once

#include <optional>
#include <vector>

#include "model/attention/kv_cache.hpp"
#include "model/batch.hpp"
#include "model/config.hpp"
#include "parallel/pipeline/schedule.hpp"
#include "parallel/tensor/tensor_plan.hpp"

namespace weft::model {

enum class Recompute : uint8_t { none, selective, full };

struct DecoderOptions {
  int64_t seq_len = 0;  // The longest sequence.
  Recompute recompute = Recompute::none;
  parallel::TensorPlan plan;
  bool sequence_parallel = false;  // As in `ParallelContext`.
  parallel::PipelineShape pipeline;
  std::vector<int> stage_layers;  // The blocks in each stage. It may be empty if there is one stage.
};

// Lets a check see, and overrule, a layer's routing of this rank's tokens. places: [tokens, 2], sample and
// offset in the sequence; probabilities: [tokens, experts]; experts: [tokens, chosen].
using RoutingReview =
    std::function<void(int layer, const std::vector<int32_t>& places, const std::vector<float>& probabilities,
                       std::vector<int32_t>& experts)>;

// This rank's terms of a training pass's sums over all ranks.
struct RoutingTotals {
  double balance_loss = 0;   // Summed over sequences, and averaged over the layers that have experts.
  std::vector<double> load;  // [layers, experts]: the tokens sent to each.
};

// One trip of some micro-batches through the model.
struct Pass {
  uint64_t dropout_key = 0;  // A function of the seed and the step.
  float gradient_scale = 1;  // The loss scale over the step's count of loss tokens.
  Tensor loss;               // fp64 [1, 1]. Over all ranks, each loss token's loss is added once.
  // If set, the head scores nothing, and outputs the fp32 logits of each micro-batch from this token on.
  std::optional<int64_t> logits_from;
  float balance_scale = 0;  // The loss scale over the step's count of sequences.
  RoutingReview review_routing;
  KvCache* cache = nullptr;  // If set, the one sequence continues the text that it holds.
};

enum class DropoutSite : uint8_t { embedding, attention, attention_out, mlp_out };

struct Context : parallel::ParallelContext {
  DecoderConfig config;
  DecoderOptions options;
  Tensor rope_table;
  Pass pass;
  RoutingTotals routing;
  std::vector<DeviceBatch> batches;

  // The rows of an index tensor of the micro-batch that belong to the tokens between layers.
  Tensor own_rows(const Tensor& indices) const { return indices.slice_rows(own_tokens(indices.rows)); }
  Dropout dropout(DropoutSite site, int layer, parallel::Mode mode) const;
  // Dropout on the residual stream, then the sum with `residual`.
  parallel::Epilogue residual_epilogue(int micro_batch, const Dropout& dropout, const Tensor& residual);
  // x with the dropout's mask and gain. It is x itself if there is no dropout.
  Tensor dropped(int micro_batch, const Dropout& dropout, const Tensor& x);
  // With selective recomputation, a tensor that is cheap to make again is not kept.
  Tensor kept_unless_cheap(const Tensor& x) const {
    return options.recompute == Recompute::selective ? Tensor{} : x;
  }
};

}  // namespace weft::model
