#include "run/starting_weights.hpp"

#include "engine/state_transfer.hpp"

namespace weft::run {

StartingWeights::StartingWeights(const hf::ModelSource& model, const parallel::ParameterStore& store,
                                 uint64_t seed, bool checks_ties)
    : store_(store),
      seed_(seed),
      tensors_(engine::tensor_list(store)),
      adapter_(model.starting_adapter.get()) {
  const io::TensorSource* weights = model.weights();
  if (weights == nullptr) return;
  std::vector<io::TensorInfo> stored = tensors_;
  std::erase_if(stored, [&](const io::TensorInfo& tensor) {
    return model::is_lora_factor(tensor.name) && weights->find(tensor.name) == nullptr;
  });
  imported_ =
      hf::import_tensors(*weights, model.path(), model.config_file.architecture.tensors, stored, checks_ties);
  tensors_.insert(tensors_.end(), imported_.carried.begin(), imported_.carried.end());
}

void StartingWeights::read(std::string_view name, const Box& box, float* dense_out) const {
  for (const io::TensorSource* source :
       std::array<const io::TensorSource*, 2>{adapter_, imported_.parameters.get()}) {
    if (source != nullptr && source->find(name) != nullptr) return source->read(name, box, dense_out);
  }
  Device& device = store_.device();
  const auto id = static_cast<parallel::ParameterId>(&locate(name, box) - tensors_.data());
  // A GPU's allocator would keep a larger block, which no plan counts.
  constexpr int64_t kDrawnElements = 64 << 10;
  for (const Box& part : cut_into_pieces(box, kDrawnElements)) {
    const Tensor drawn = device.allocate(DType::fp32, part.rows.size(), part.cols.size(), Purpose::workspace);
    engine::draw_box(device, store_.spec(id), seed_, part, drawn);
    device.download(drawn, dense_out);
    dense_out += part.size();
  }
}

}  // namespace weft::run
