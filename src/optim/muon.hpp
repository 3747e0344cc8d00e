// Muon (Jordan et al., 2024), with the step size of Liu et al., 2025. Each matrix is orthogonalised whole, by
// one of the ranks that share it. They take a round of matrices at a time, one each, so a rank orthogonalises
// one whole at a time. At ZeRO 0 it also holds its shard of each of the round's other directions.
#pragma once

#include <array>
#include <span>

#include "parallel/zero/parameter_store.hpp"

namespace weft::optim {

// Of one parameter.
struct Rates {
  double lr_scale = 1, weight_decay = 0;

  bool operator==(const Rates&) const = default;
};

class Muon {
 public:
  struct Step {
    const parallel::BucketTensors& momenta;
    std::span<const Rates> rates;  // By parameter.
    Tensor factor, gate;  // fp32 [1, 1]: that of the gradient, and 1. Both are NaN in a step that is skipped.
    double lr = 0, momentum = 0;
  };

  // The mesh has connected the ranks that share a weight.
  explicit Muon(parallel::ParameterStore& store);
  // Collective.
  void update(const Step& step);

 private:
  struct Matrix {
    parallel::ParameterId id;
    int bucket;
  };
  // A matrix's direction as this rank has it, in fp32 [1, n]: the part that it holds, and if its place in the
  // shard group has the matrix's turn, the tensor rank's whole shard.
  struct Direction {
    Matrix matrix;
    Range held;  // In the bucket's tensors.
    Tensor part, shard;
  };
  enum class Way : uint8_t { gather, scatter };

  void update_round(std::span<const Matrix> matrices, const Step& step);
  void move_parts(std::vector<Direction>& round, Way way) const;
  void orthogonalize_shards(const std::vector<Direction>& round) const;
  Tensor orthogonalized(const Tensor& x) const;
  // Lets `change` work on the device on a view of a master or a momentum, wherever that lies.
  void edit_state(const Tensor& view, const std::function<void(const Tensor&)>& change) const;

  parallel::ParameterStore& store_;
  Device& device_;
  std::array<std::vector<Matrix>, 2>
      matrices_;  // The dense ones and the experts', whose shard groups differ.
};

}  // namespace weft::optim
