#include "parallel/pipeline/stage.hpp"

namespace weft::parallel {

Tensor Stage::forward(int micro_batch, Tensor x, Record* record) {
  store_->weights().fetch(layers_.front()->unit());
  for (size_t i = 0; i < layers_.size(); ++i) {
    Layer& layer = *layers_[i];
    if (i + 1 < layers_.size()) store_->weights().fetch(layers_[i + 1]->unit());
    LayerOutput output = layer.forward(micro_batch, x, record != nullptr ? Mode::train : Mode::evaluate);
    store_->weights().release(layer.unit());
    store_->gradients().end_term(layer.unit());  // A head has made its wgrad by now.
    if (record != nullptr && layer.is_inert) {
      record->emplace_back();
    } else if (record != nullptr) {
      record->push_back(recomputes_ && layer.is_block() ? Kept{.x = x}
                                                        : Kept{.saved = std::move(output.saved)});
    }
    x = std::move(output.y);
  }
  return x;
}

Tensor Stage::backward(int micro_batch, Record record, Tensor dy, WgradQueue& queue) {
  const auto fetch = [&](size_t i) {
    if (layers_[i]->is_block() && !layers_[i]->is_inert) store_->weights().fetch(layers_[i]->unit());
  };
  fetch(layers_.size() - 1);
  // An earlier stage still waits for a gradient. Its layers are inert too, so any will do.
  for (size_t i = layers_.size(); i-- > 0;) {
    Layer& layer = *layers_[i];
    if (layer.is_inert) continue;
    if (i > 0) fetch(i - 1);
    Kept kept = std::move(record[i]);
    if (recomputes_ && layer.is_block()) kept.saved = layer.forward(micro_batch, kept.x, Mode::replay).saved;
    dy = layer.backward(micro_batch, *kept.saved, dy, queue);
    if (layer.is_block()) store_->weights().release(layer.unit());
    store_->gradients().end_term(layer.unit());
    queue.add([store = store_, unit = layer.unit()] { store->gradients().finish_unit(unit); });
  }
  return dy;
}

}  // namespace weft::parallel
