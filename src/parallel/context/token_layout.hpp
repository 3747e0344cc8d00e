// This rank's tokens of a micro-batch, and the index tensors by which attention masks them.
#pragma once

#include <map>

#include "core/device.hpp"
#include "parallel/context/attention_backend.hpp"
#include "parallel/context/zigzag.hpp"
#include "parallel/mesh.hpp"

namespace weft::parallel {

class TokenLayout {
 public:
  TokenLayout(Device& device, const Mesh& mesh, std::vector<Document> documents)
      : device_(device),
        rank_(mesh.place().cp),
        ulysses_(mesh.shape().ulysses),
        zigzag_(std::move(documents), mesh.shape().ring()) {}

  // Its ranks are the places of the ring. A place's tokens are cut into equal runs for its Ulysses ranks.
  const Zigzag& zigzag() const { return zigzag_; }
  // A cp rank's tokens among those of its place.
  Range rows_of(int rank) const {
    return part_of(zigzag_.tokens(rank / ulysses_), ulysses_, rank % ulysses_);
  }
  // This rank's tokens, as in `Zigzag::chunks`.
  std::vector<Zigzag::Chunk> chunks() const;
  // i32 [own tokens, 2]: sample and offset in the sequence.
  Tensor places() { return places_of(rank_ / ulysses_).slice_rows(rows_of(rank_)); }
  // The inputs of this place in the ring against the keys of `source`. `visible` is absent if no query sees
  // any.
  AttentionInputs against(AttentionInputs in, int source, int64_t sliding_window);

  // Of all the cp ranks' tokens, which come either rank after rank or in the order of their text. Each is i32
  // [tokens, 1].
  struct TextOrder {
    Tensor rank_rows;  // For each token of the text, its row among the ranks'.
    Tensor text_rows;  // The reverse.
    Tensor positions;  // Of the text's tokens in their documents.
  };
  const TextOrder& text_order();

 private:
  const Tensor& places_of(int source);

  Device& device_;
  int rank_, ulysses_;
  Zigzag zigzag_;
  TextOrder text_order_;
  std::map<int, Tensor> places_;
  std::map<std::pair<int, int64_t>, Tensor> visible_;
};

// With no ring.
class LocalAttention final : public AttentionBackend {
 public:
  LocalAttention(Device& device, TokenLayout& layout) : device_(device), layout_(layout) {}

  void forward(int layer, const Attention& call, int64_t sliding_window) override;
  void backward(const AttentionBackward& call, int64_t sliding_window) override;

 private:
  Device& device_;
  TokenLayout& layout_;
};

}  // namespace weft::parallel
