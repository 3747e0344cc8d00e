// The tokens of one micro-batch, on the host and as the index tensors that kernels take.
#pragma once

#include <cstdint>
#include <vector>

#include "parallel/context/token_layout.hpp"

namespace weft::model {

constexpr int32_t kIgnoreIndex = -1;  // The target of a token that is no loss token.

// One sample: S inputs and their targets.
struct Sequence {
  int32_t sample = 0;  // Its number in the step, over all ranks.
  std::vector<int32_t> ids;
  std::vector<int32_t> targets;
  // The offsets at which attention and positions restart, in rising order from 0.
  std::vector<int32_t> document_starts{0};
};

using MicroBatch = std::vector<Sequence>;

// Ids and the order in which to add their gradients, both i32 [tokens, 1].
struct SortedIds {
  Tensor ids, order;
};

// This cp rank's tokens of the sequences, in order. A tensor is uploaded when a layer first asks for it.
class DeviceBatch {
 public:
  // Each document counts its positions from `first_position`.
  DeviceBatch(Device& device, const parallel::Mesh& mesh, const MicroBatch& sequences,
              int64_t first_position = 0);

  int64_t tokens() const { return std::ssize(ids_.host); }
  int64_t sequences() const { return std::ssize(sequence_bounds_.host) - 1; }
  // [sequences + 1, 1]: the first row of each sequence, and the end of the last.
  const Tensor& sequence_bounds() { return uploaded(sequence_bounds_); }
  const Tensor& ids() { return uploaded(ids_); }
  const Tensor& targets() { return uploaded(targets_); }
  const Tensor& positions() { return uploaded(positions_); }
  // [tokens, 2]: sample and offset in the sequence.
  Tensor places() { return layout_.places(); }
  // On the host, for each token: its target, and the number of its document in the micro-batch.
  const std::vector<int32_t>& host_targets() const { return targets_.host; }
  const std::vector<int32_t>& document_numbers() const { return document_numbers_; }
  parallel::TokenLayout& layout() { return layout_; }

  // For the embeddings' backward pass. `left_out` gets no gradient.
  SortedIds sorted_ids(Range rows, int64_t left_out) const { return sorted(ids_, rows, left_out); }
  SortedIds sorted_positions(Range rows) const { return sorted(positions_, rows, -1); }

 private:
  struct Column {
    std::vector<int32_t> host;
    Tensor on_device;
  };

  const Tensor& uploaded(Column& column);
  SortedIds sorted(const Column& column, Range rows, int64_t left_out) const;

  Device* device_;
  Column ids_, targets_, positions_, sequence_bounds_;
  std::vector<int32_t> document_numbers_;
  parallel::TokenLayout layout_;
};

}  // namespace weft::model
