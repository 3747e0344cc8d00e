// Multi-head latent attention (MLA; DeepSeek-V2, 2024). Every tensor rank has the projections down to the
// latents whole, and those up from them are split as Q, K and V are.
#pragma once

#include "model/attention/attention_core.hpp"

namespace weft::model {

class LatentAttention final : public Sublayer {
 public:
  LatentAttention(const BlockPlace& place, const AttentionSpec& spec);

  Output forward(ForwardContext& forward, const Input& input) const override;
  Tensor backward(ForwardContext& forward, const GemmOperand& x, std::unique_ptr<parallel::Saved> saved,
                  Tensor dy, parallel::WgradQueue& queue) const override;

 private:
  struct Record;

  // Of the joined projection down.
  Range query_latent() const { return {0, latent_.query ? latent_.query->rank : 0}; }
  Range kv_latent() const { return Range{0, latent_.kv.rank}.shifted(query_latent().end); }
  Range shared_key() const { return Range{0, latent_.rotated_dim}.shifted(kv_latent().end); }
  // Of queries or keys: from the first head's rotated features on.
  Tensor rotated_part(const Tensor& heads) const { return heads.slice_cols({plain_dim_, heads.cols}); }
  // Between keys and values, and the projection that has each head's plain key and then its value.
  void copy_keys_and_values(const Tensor& projected, const Tensor& k, const Tensor& v,
                            bool is_backward) const;

  const parallel::ParallelContext& context_;
  const LatentSpec& latent_;
  int64_t plain_dim_;
  AttentionCore core_;
  Linear down_, query_up_, kv_up_, out_;
  std::optional<NormLayer> query_norm_;
  NormLayer kv_norm_;
};

}  // namespace weft::model
