// Takes a pass's micro-batches through this rank's stages.
#pragma once

#include <vector>

#include "parallel/stage.hpp"

namespace weft {

class Pipeline {
 public:
  Pipeline(ParameterStore& store, Stage stage) : store_(store), stage_(std::move(stage)) {}

  // Both return what the last layer gave for each micro-batch. `train` leaves the gradients reduced.
  std::vector<Tensor> train(int micro_batches);
  std::vector<Tensor> evaluate(int micro_batches);

 private:
  ParameterStore& store_;
  Stage stage_;
};

}  // namespace weft
