// A pipeline stage.
#pragma once

#include "parallel/layer.hpp"

namespace weft::parallel {

// Consecutive layers on one rank. It fetches their weights a layer ahead and reports their finished
// gradients.
class Stage {
 public:
  // For one layer: its record, or with recomputation only its input.
  struct Kept {
    Tensor x;
    std::unique_ptr<Saved> saved;
  };
  using Record = std::vector<Kept>;

  Stage(ParameterStore& store, std::vector<Layer*> layers, bool recomputes)
      : store_(&store), layers_(std::move(layers)), recomputes_(recomputes) {}

  // With no record it evaluates.
  Tensor forward(int micro_batch, Tensor x, Record* record);
  Tensor backward(int micro_batch, Record record, Tensor dy, WgradQueue& queue);

 private:
  ParameterStore* store_;
  std::vector<Layer*> layers_;
  bool recomputes_;
};

}  // namespace weft::parallel
