// The interpreter of schedules: it takes a pass's micro-batches through this rank's stages. A run with no
// pipeline is the case of one stage.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "parallel/pipeline/stage.hpp"
#include "parallel/pipeline/transfers.hpp"

namespace weft::parallel {

class Pipeline {
 public:
  // Room for a micro-batch's tensor between a stage and the one before it.
  using Boundary = std::function<Tensor(int stage, int micro_batch)>;

  // Collective. `stages` has all of the model's, of which this rank runs its own.
  Pipeline(Mesh& mesh, ParameterStore& store, const PipelineShape& shape, std::vector<Stage> stages,
           Boundary boundary);

  // Both return what the last layer gave for each micro-batch, on the rank that has it. `train` leaves the
  // gradients reduced. `evaluate` keeps no activations, and leaves the gradients alone.
  std::vector<Tensor> train(int micro_batches);
  std::vector<Tensor> evaluate(int micro_batches);

 private:
  const std::vector<Instruction>& instructions(int micro_batches, bool trains);
  std::vector<Tensor> run(int micro_batches, bool trains);

  Mesh& mesh_;
  ParameterStore& store_;
  PipelineShape shape_;
  std::vector<Stage> stages_;
  Boundary boundary_;
  std::map<std::pair<int, bool>, std::vector<Instruction>> instructions_;
};

}  // namespace weft::parallel
