#include "parallel/pipeline.hpp"

namespace weft {

std::vector<Tensor> Pipeline::train(int micro_batches) {
  std::vector<Tensor> outputs(micro_batches);
  store_.begin_step(micro_batches);
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    Stage::Record record;
    outputs[micro_batch] = stage_.forward(micro_batch, {}, &record);
    WeightQueue queue(false);
    stage_.backward(micro_batch, std::move(record), {}, queue);
  }
  store_.end_pass();
  store_.finish_gradients();
  return outputs;
}

std::vector<Tensor> Pipeline::evaluate(int micro_batches) {
  std::vector<Tensor> outputs(micro_batches);
  for (int micro_batch = 0; micro_batch < micro_batches; ++micro_batch) {
    outputs[micro_batch] = stage_.forward(micro_batch, {}, nullptr);
  }
  store_.end_pass();
  return outputs;
}

}  // namespace weft
