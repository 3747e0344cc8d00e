// What a layer needs of the rank that it runs on, and the collectives of tensor parallelism.
#pragma once

#include <functional>

#include "parallel/tensor/tensor_plan.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::parallel {

// Works on some rows of a micro-batch's tokens.
using BlockWork = std::function<void(Range tokens, const Tensor& block)>;

struct ParallelContext {
  Device& device;
  Mesh& mesh;
  ParameterStore& store;
  // Megatron's sequence parallelism: between layers each tensor rank has only its own part of the tokens.
  bool sequence_parallel = false;
  TensorPlan plan;

  Tensor activation(int64_t rows, int64_t cols) const {
    return device.allocate(store.options().compute_type, rows, cols);
  }
  Range own_part(int64_t count) const { return part_of(count, mesh.tp().size(), mesh.tp().rank()); }
  // The rows that this rank has between layers.
  Range own_tokens(int64_t tokens) const { return sequence_parallel ? own_part(tokens) : Range{0, tokens}; }
  Tensor own_rows(const Tensor& all) const { return all.slice_rows(own_tokens(all.rows)); }
  // For a parameter that is whole on every tensor rank and used between layers.
  Placement between_layers() const { return {.partial_gradient = sequence_parallel}; }
  // For a kernel that always adds to a gradient. That of a frozen parameter is thrown away.
  Tensor gradient_to_add_to(ParameterId id) const;

  Handle overlapped(Handle handle) const { return store.options().overlapped(std::move(handle)); }

  // From a rank's own tokens to all of them, [tokens, width]. `use` gets each block while the next travels.
  Tensor gather_tokens(const Tensor& own, int64_t tokens, const BlockWork& use = {}) const;
  // The same in the background: `all` is complete after the wait.
  Handle start_gather_tokens(const Tensor& own, int64_t tokens, Tensor& all) const;
  // The sum over tensor ranks of what `produce` writes, for this rank's own tokens. Each block is produced
  // while the one before it travels, and `meanwhile` runs before the last wait.
  Tensor reduce_tokens(int64_t tokens, int64_t width, const BlockWork& produce,
                       const std::function<void()>& meanwhile = {}) const;
  // The same for partial sums that already exist, which it may overwrite.
  Tensor reduce_tokens(const Tensor& partial) const;
  // Fills `whole` from each rank's own part of its columns. `own` may be that part of `whole`.
  void gather_columns(const Tensor& own, const Tensor& whole) const;
};

}  // namespace weft::parallel
