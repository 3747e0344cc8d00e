// Moving a rank's share of the model's state between its device and the outside, a few MiB at a time.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"
#include "optim/optimizer.hpp"

namespace weft::engine {

// All parameters in their global shapes, in the order of their ids.
std::vector<io::TensorInfo> tensor_list(const parallel::ParameterStore& store);

// The fresh values of a box of the parameter. view: fp32, in the box's shape.
void draw_box(Device& device, const parallel::ParameterSpec& spec, uint64_t seed, const Box& box,
              const Tensor& view);
// For a store that is neither offloaded nor packed.
void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed);

// The weights and the optimiser's state, as the sections of a checkpoint.
struct ModelState {
  parallel::ParameterStore& store;
  const optim::Optimizer& optimizer;
  bool writes_frozen = true;  // Otherwise a checkpoint has those weights from elsewhere.

  io::Contents contents() const;
  // Fetches what this rank puts into a checkpoint, a piece at a time, to where `room_for` says. Then calls
  // `filled`.
  void fetch_owned(const std::function<float*(const io::PiecePlace&)>& room_for,
                   const std::function<void(const io::PiecePlace&)>& filled) const;
  int64_t owned_bytes() const;
  void write(io::ShardWriter& shard) const;

  // Each rank reads only the pieces that it owns, so `share_what_was_read` must follow. `source` has every
  // parameter, by its own name and in its shape.
  void read_weights(const io::TensorSource& source, const std::string& origin) const;
  void read_optimizer(const io::CheckpointReader& checkpoint) const;
  // Collective. Hands the values to all the ranks that hold it.
  void share_what_was_read(bool with_optimizer) const;
};

}  // namespace weft::engine
