// What a pass makes of the logits. The head hands them over a slice of tokens at a time, and an objective
// that trains knows its scale beforehand, so all the logits never exist at once.
#pragma once

#include "model/forward_context.hpp"

namespace weft::model {

struct Logits {
  Tensor values;  // [rows, this rank's ids], in the objective's `logits_type`
  Range rows;     // Among the micro-batch's tokens.
  int64_t first_id = 0;
  Group* shards = nullptr;  // The ranks that have the other ids, unless the rows are whole.
  Tensor gradient{};        // In training, room for their gradient. It may be `values`.
};

class Objective {
 public:
  virtual ~Objective() = default;

  // Those that it adds to. If it trains, one is "loss".
  virtual parallel::Metrics::Fields metrics() const { return {}; }
  // It needs no logits for the micro-batch's tokens before this one.
  virtual int64_t first_token() const { return 0; }
  virtual DType logits_type(DType compute_type) const { return compute_type; }
  // One that must see a whole micro-batch before it knows any gradient is first shown every slice, and then
  // told that there are no more. Only in training are the slices then made again for `consume`.
  virtual bool previews() const { return false; }
  virtual void preview(const parallel::ParallelContext& /*context*/, ForwardContext& /*forward*/,
                       const Logits& /*logits*/) {}
  virtual void end_preview(const parallel::ParallelContext& /*context*/, ForwardContext& /*forward*/) {}
  // In training, fills and returns `logits.gradient`.
  virtual Tensor consume(const parallel::ParallelContext& context, ForwardContext& forward,
                         const Logits& logits) = 0;
};

// Every rank's `SoftmaxStats` of its shard, as `CrossEntropy` takes them.
Tensor softmax_stats_of(Device& device, const Logits& logits, const Tensor& targets);

// Cross entropy of the next token. Its "loss" is the sum over the loss tokens, and its "z_loss" that of
// logsumexp².
class NextTokenLoss final : public Objective {
 public:
  // The loss scale over the step's count of loss tokens.
  explicit NextTokenLoss(float gradient_scale = 1, float z_coefficient = 0)
      : gradient_scale_(gradient_scale), z_coefficient_(z_coefficient) {}

  parallel::Metrics::Fields metrics() const override {
    return z_coefficient_ > 0 ? parallel::Metrics::Fields{{"loss"}, {"z_loss"}}
                              : parallel::Metrics::Fields{{"loss"}};
  }
  Tensor consume(const parallel::ParallelContext& context, ForwardContext& forward,
                 const Logits& logits) override;

 private:
  float gradient_scale_, z_coefficient_;
};

// For sampling: keeps the logits of one micro-batch from some token on.
class KeepLogits final : public Objective {
 public:
  explicit KeepLogits(int64_t first_token) : first_token_(first_token) {}

  // fp32 [tokens, this rank's ids]
  const Tensor& kept() const { return kept_; }
  int64_t first_token() const override { return first_token_; }
  // In 16 bits the likeliest tokens would often tie.
  DType logits_type(DType /*compute_type*/) const override { return DType::fp32; }
  Tensor consume(const parallel::ParallelContext& context, ForwardContext& forward,
                 const Logits& logits) override;

 private:
  int64_t first_token_;
  Tensor kept_;
};

}  // namespace weft::model
