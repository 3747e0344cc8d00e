// What the layers are told of the pass that is under way.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "model/attention/kv_cache.hpp"
#include "model/batch.hpp"
#include "model/decoder_options.hpp"
#include "model/linear/gemm_operand.hpp"
#include "model/side_channels.hpp"
#include "parallel/layer.hpp"
#include "parallel/metrics.hpp"
#include "parallel/tensor/parallel_context.hpp"

namespace weft::model {

class Objective;

// Lets a check see, and overrule, a layer's routing of this rank's tokens. places: [tokens, 2], sample and
// offset in the sequence; probabilities: [tokens, experts], or for sigmoids e to the power of what the choice
// goes by; experts: [tokens, top_k].
using RoutingReview =
    std::function<void(int layer, const std::vector<int32_t>& places, const std::vector<float>& probabilities,
                       std::vector<int32_t>& experts)>;

// One trip of some micro-batches through the model.
struct Pass {
  Objective* objective = nullptr;
  // With the objective's fields, and in training the decoder's. Over all ranks, each term is added once.
  parallel::Metrics* metrics = nullptr;
  uint64_t dropout_key = 0;  // A function of the seed and the step.
  float aux_loss_scale = 0;  // The loss scale over the step's count of sequences.
  RoutingReview review_routing;
  KvCache* cache = nullptr;  // If set, the one sequence continues the text that it holds.
};

// The numbers are part of the dropout's keys.
enum class DropoutSite : uint8_t { embedding, attention, attention_out, mlp_out };

// One micro-batch, from its forward pass to the end of its backward pass.
class ForwardContext {
 public:
  struct Settings {
    bool trains = false;
    Recompute recompute = Recompute::none;
    std::span<const Tensor> rope_tables;  // As the config's `ropes`.
  };

  // The pass and the sequences must outlive it.
  ForwardContext(const parallel::ParallelContext& context, const Pass& its_pass,
                 const MicroBatch& its_sequences, const Settings& settings);
  ForwardContext(const ForwardContext&) = delete;
  ForwardContext& operator=(const ForwardContext&) = delete;

  const Pass& pass;
  const MicroBatch& sequences;
  DeviceBatch batch;
  // By layer, the expert ranks' shared offsets. A replay and the backward pass so need not wait for them
  // again.
  std::map<int, std::vector<int32_t>> expert_offsets;
  SideChannels side;

  bool trains() const { return settings_.trains; }
  parallel::AttentionBackend& attention() const { return pass.cache != nullptr ? *pass.cache : *attention_; }
  const Tensor& rope_table(int rope) const { return settings_.rope_tables[rope]; }
  // None in an evaluation.
  Dropout dropout(float rate, DropoutSite site, int layer) const;
  // For the dropout of a tensor between layers. Absent if there is none.
  Tensor places_for(const Dropout& dropout);
  // x, a tensor between layers, with the dropout's mask and gain. It is x itself if there is no dropout.
  Tensor dropped(const Dropout& dropout, const Tensor& x);
  // factor·x, which is x itself for a factor of 1.
  Tensor scaled(float factor, const Tensor& x) const;

  // With selective recomputation, a tensor that is cheap to make again is not kept.
  GemmOperand kept_unless_cheap(const GemmOperand& x) const {
    return settings_.recompute == Recompute::selective ? GemmOperand{} : x.for_wgrad();
  }
  // Whether wgrad will take the inputs of this pass's GEMMs, and not ones that are made again.
  bool keeps_inputs(parallel::Mode mode) const {
    return mode == parallel::Mode::replay ||
           (mode == parallel::Mode::train && settings_.recompute == Recompute::none);
  }

 private:
  const parallel::ParallelContext& context_;
  Settings settings_;
  std::unique_ptr<parallel::AttentionBackend> attention_;
};

// By the number of the micro-batch, which is how a pipeline names one to its layers.
using ForwardContexts = std::deque<ForwardContext>;

}  // namespace weft::model
