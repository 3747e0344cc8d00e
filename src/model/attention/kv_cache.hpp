// The keys and values of the text so far, so that sampling computes each token once. For one text on one
// rank.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/assert.hpp"
#include "core/device.hpp"
#include "parallel/context/attention_backend.hpp"

namespace weft::model {

class KvCache final : public parallel::AttentionBackend {
 public:
  // Memory grows with the text, up to `most_tokens`.
  KvCache(Device& device, int layers, int64_t most_tokens)
      : device_(&device), most_tokens_(most_tokens), layers_(layers) {}

  int64_t tokens() const { return fresh_.end; }
  void clear() { fresh_ = {}; }
  // Begins a pass over the next `count` tokens.
  void extend(int64_t count);
  int64_t first_position() const { return fresh_.begin; }
  // What a recurrent layer carries from one pass to the next. It is zero at the start of a text.
  Tensor carried(int layer, int number, DType dtype, int64_t rows, int64_t cols);

  // Keeps the call's keys and values, and lets its queries see the earlier ones too.
  void forward(int layer, const Attention& call, int64_t sliding_window) override;
  void backward(const AttentionBackward& /*call*/, int64_t /*sliding_window*/) override {
    WEFT_ASSERT(!"a KV cache has no backward pass");
  }

 private:
  void make_room(Tensor& kept, const AttentionInputs& in);

  Device* device_;
  int64_t most_tokens_;
  std::vector<Tensor> layers_;         // [room, keys | values]
  Range fresh_;                        // The positions of this pass.
  std::map<int64_t, Tensor> visible_;  // For this pass, by sliding window.
  std::map<std::pair<int, int>, Tensor> carried_;
};

}  // namespace weft::model
