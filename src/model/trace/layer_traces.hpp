// What a model's layers cost, found by running the real ones on a device and groups that only count. MFU, the
// default stage split and the planner all work from these traces.
#pragma once

#include <array>
#include <map>
#include <tuple>

#include "model/config.hpp"
#include "model/decoder_options.hpp"
#include "model/trace/call_log.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::model {

// What some layers hold on a rank, before ZeRO.
struct LayerSize {
  double dense = 0, experts = 0;  // The trained parameters that they declare.
  double frozen = 0, frozen_bytes = 0,
         frozen_expert_bytes = 0;  // The others, and the bytes of the dense ones and the experts.
  double in_fp8 = 0;               // Those of all that have FP8 copies.
  double with_muon = 0,
         muon_flops = 0;  // If the optimiser is Muon: its parameters, and its work over all tensor ranks.
  // Bytes for each token: those kept until the backward pass, and from there until a deferred wgrad.
  double kept_bytes = 0, deferred_bytes = 0;

  double trained() const { return dense + experts; }
  void add(const LayerSize& other, double times = 1);
};

// Of one layer on rank 0, which has the largest share, with even routing.
struct LayerTrace {
  // For `tokens` tokens of a cp rank. A pass's FLOPs and bytes are in proportion to its tokens.
  CallLog forward, input_backward, weight_backward;
  double tokens = 0;
  LayerSize size;
  double shared_parameters = 0;  // Those of an earlier layer that it uses too.
};

// For one token, forward and backward. Recomputation does not count.
struct ModelFlops {
  double blocks = 0, head = 0;

  double total() const { return blocks + head; }
};

// The whole model's parameters. Each layer is a unit, from the embedding to the head.
parallel::ParameterRegistry list_parameters(const DecoderConfig& config);
// Their elements, as transformers counts them: without buffers.
int64_t count_parameters(const parallel::ParameterRegistry& parameters);

// Serves one model, and remembers its traces. Blocks that cost the same are of one kind, which is traced
// once.
class LayerTraces {
 public:
  static constexpr int kEmbedding = 0, kHead = 1;  // The blocks' kinds follow.

  explicit LayerTraces(const DecoderConfig& config);

  const DecoderConfig& sample() const { return sample_; }
  int blocks() const { return static_cast<int>(kinds_.size()); }
  int kind_of(int block) const { return kinds_[block]; }
  // In a sequence of one document: the most keys that a query sees, and the mean.
  double most_keys(int kind, int64_t seq_len) const;
  double mean_keys(int kind, int64_t seq_len) const;

  // By kind. Data and pipeline parallelism and ZeRO play no part. The default is one rank.
  const std::vector<LayerTrace>& on(const parallel::MeshShape& mesh = {}, const DecoderOptions& options = {},
                                    const parallel::StoreOptions& store = {});
  ModelFlops flops_per_token(int64_t seq_len);

 private:
  using Key =
      std::tuple<std::array<int, 5>, parallel::Split, parallel::Split, Recompute, DType, std::array<bool, 5>>;

  DecoderConfig sample_;
  std::vector<int> kinds_;
  std::vector<int> examples_;  // A block of each kind.
  parallel::UnitId first_trained_ = 0;
  std::vector<int64_t> sliding_windows_{0, 0};  // By kind.
  std::map<Key, std::vector<LayerTrace>> traces_;
};

}  // namespace weft::model
