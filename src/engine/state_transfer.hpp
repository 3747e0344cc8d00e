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

void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed);

// The weights and the optimiser's state, as the sections of a checkpoint.
struct ModelState {
  parallel::ParameterStore& store;
  const optim::Optimizer& optimizer;

  io::Contents contents() const;
  // Visits what this rank puts into a checkpoint. The view has the box's elements in their order, in fp32.
  void for_each_owned(const std::function<void(const io::PiecePlace&, const Tensor& view)>& visit) const;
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
