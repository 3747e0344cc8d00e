// A stack of linear layers that runs through the production stages, store and optimiser. Its input, sigmoids
// and loss are computed on the host.
#pragma once

#include <functional>

#include "engine/state_transfer.hpp"
#include "harness.hpp"
#include "model/linear/linear.hpp"
#include "optim/optimizer.hpp"

namespace weft::test {

struct ToySpec {
  std::vector<model::LinearSpec> layers;
  int64_t rows = 0;       // Of one micro-batch.
  bool sigmoids = false;  // Between the layers.
  bool sequence_parallel = false;
  parallel::PipelineShape pipeline;  // Each stage gets equally many layers.
  optim::OptimizerConfig optimizer;
  std::function<float(int micro_batch, int64_t row, int64_t col)> input;
  // One output's term of the loss, and that term's slope.
  std::function<std::pair<double, double>(double output, double input)> loss;
};

model::LinearSpec toy_linear(const std::string& name, int64_t in, int64_t out, bool has_bias,
                             parallel::Split split = parallel::Split::none);

class ToyModel {
 public:
  // A mesh of one rank is this rank's own.
  ToyModel(const parallel::MeshShape& shape, const parallel::StoreOptions& options, ToySpec toy);

  parallel::Mesh mesh;
  parallel::ParameterStore store;
  parallel::ParallelContext context;
  ToySpec spec;
  double loss = 0;  // This rank's part of the last pass's.

  // The outputs of all micro-batches, joined, on the ranks that have them.
  std::vector<float> train(int micro_batches);
  std::vector<float> evaluate(int micro_batches);
  // Returns the gradient's norm.
  double update();
  engine::ModelState state() { return {store, *optimizer_}; }

 private:
  std::vector<std::unique_ptr<parallel::Layer>> layers_;
  std::unique_ptr<parallel::Pipeline> pipeline_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  int64_t updates_ = 0;
};

}  // namespace weft::test
