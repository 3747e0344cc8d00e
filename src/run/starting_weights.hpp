// Every parameter's values before a launch's first step: the starting adapter's, or else the model's, or else
// fresh ones. After the parameters come the tensors that the model only carries.
#pragma once

#include "hf/model_source.hpp"
#include "hf/tensor_map.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::run {

class StartingWeights final : public io::TensorSource {
 public:
  // Refuses a model that lacks a parameter. The model and the store must outlive it.
  StartingWeights(const hf::ModelSource& model, const parallel::ParameterStore& store, uint64_t seed,
                  bool checks_ties);

  // The model's tensors that no parameter takes.
  const std::vector<std::string>& unused() const { return imported_.unused; }
  const std::vector<io::TensorInfo>& tensors() const override { return tensors_; }
  void read(std::string_view name, const Box& box, float* dense_out) const override;

 private:
  const parallel::ParameterStore& store_;
  uint64_t seed_;
  std::vector<io::TensorInfo> tensors_;
  const io::TensorSource* adapter_;
  hf::ImportedTensors imported_;
};

}  // namespace weft::run
