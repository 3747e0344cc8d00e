// A parameter's one declaration, and the part of it that a rank holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/range.hpp"

namespace weft::parallel {

enum class Axis : uint8_t { none, rows, cols };

// How the tensor ranks hold a parameter. A vector is one row.
struct Placement {
  Axis axis = Axis::none;
  // The distinct shards along the axis. Each is held by tp / shards consecutive ranks.
  int shards = 1;
  // The axis holds this many equal sections, as GPT-2's Q, K and V, and each is cut on its own.
  int sections = 1;
  // Each holder of a shard computes only part of its gradient, so the holders must add theirs up.
  bool partial_gradient = false;
  // For an expert's weight, the one rank of each expert group that has it.
  int expert_rank = -1;
};

// constant + deviation · (a standard normal draw)
struct Initializer {
  float constant = 0;
  float init_std = 0;
  int64_t zero_row = -1;  // An embedding's padding row.
};

// What a parameter is to the model, for rules that treat kinds differently. A tied head is an embedding.
enum class Role : uint8_t { embedding, hidden, norm, bias, router, head };

struct ParameterSpec {
  std::string name;            // As in the Hugging Face model, and in checkpoints.
  std::vector<int64_t> shape;  // Global, with one or two dimensions.
  Role role = Role::hidden;
  Initializer initializer;
  Placement placement;
  bool frozen = false;  // It has no gradient, no master copy and no optimiser state.

  bool is_matrix() const { return shape.size() == 2; }
  int64_t rows() const { return is_matrix() ? shape[0] : 1; }
  int64_t cols() const { return shape.back(); }
};

// The same elements in the global tensor and in a rank's own matrix.
struct Patch {
  Box global;
  Box local;
};

// What one tensor rank holds: its piece of each section, joined into a matrix.
struct LocalShape {
  int64_t rows = 0;
  int64_t cols = 0;
  std::vector<Patch> sections;

  LocalShape(const ParameterSpec& spec, int tp_rank, int tp_size);
  int64_t size() const { return rows * cols; }
  // The boxes that a range of the flattened matrix covers: up to three for each section.
  std::vector<Patch> patches(Range flat) const;
};

}  // namespace weft::parallel
