// Moving a rank's share of the model's state between its store and the outside, a few MiB at a time.
#pragma once

#include <string>
#include <vector>

#include "io/checkpoint/checkpoint.hpp"
#include "model/decoder.hpp"

namespace weft::engine {

void draw_fresh_weights(Device& device, parallel::ParameterStore& store, uint64_t seed);

// Each rank reads only the pieces that it owns, so `share_read_state` must follow.
// `source` has every parameter, by its own name and in its shape.
void read_weights(model::Decoder& decoder, const io::TensorSource& source, const std::string& origin);

void read_moments(model::Decoder& decoder, const io::CheckpointReader& checkpoint);
// Collective. Hands what was read to all the ranks that hold it.
void share_read_state(parallel::ParameterStore& store, bool with_moments);

// Where some elements belong in a checkpoint.
struct StatePlace {
  parallel::ParameterId id = 0;
  Box box;
  io::Section section = io::Section::model;
};

struct StatePart {
  StatePlace place;
  Tensor view;  // The box's elements in their order, though perhaps not in its shape.
};

// What this rank puts into a checkpoint, in parts of a few MiB.
std::vector<StatePart> owned_state(parallel::ParameterStore& store);

// Writes the pieces that this rank owns.
void write_state(model::Decoder& decoder, io::ShardWriter& shard);

// All parameters in their global shapes, in the order of their ids.
std::vector<io::TensorInfo> tensor_list(const parallel::ParameterStore& store);

}  // namespace weft::engine
