#include "run/watch/layer_norms.hpp"

#include <cmath>
#include <map>
#include <string>
#include <vector>

namespace weft::run {
namespace {

// "model.layers.3" for all of that block's parameters, and outside the blocks a name such as "model.norm".
std::string layer_of(const std::string& parameter, const std::string& blocks) {
  const bool in_block = parameter.starts_with(blocks + ".");
  return parameter.substr(0, in_block ? parameter.find('.', blocks.size() + 1) : parameter.rfind('.'));
}

void add_squares(Device& device, const Tensor& values, const Tensor& total) {
  if (!values) return;
  if (values.dense() && values.dtype == DType::fp32) return device.add_squares({values.flat(), total});
  for (const Box& box : cut_into_pieces({{0, values.rows}, {0, values.cols}})) {
    const Tensor dense = device.allocate(DType::fp32, box.rows.size(), box.cols.size(), Purpose::workspace);
    device.copy(values.slice(box), dense);
    device.add_squares({dense.flat(), total});
  }
}

}  // namespace

void add_layer_norms(job::Job& job, model::Decoder& decoder, double loss_scale, Json& row) {
  parallel::ParameterStore& store = decoder.store();
  Device& device = decoder.device();
  // Every rank knows the whole model, so all number the layers alike.
  std::vector<std::string> names;
  std::map<std::string, int64_t> numbers;
  std::vector<int64_t> layer_by_parameter;
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id) {
    const auto [entry, is_new] =
        numbers.try_emplace(layer_of(store.spec(id).name, decoder.config().names.blocks), std::ssize(names));
    if (is_new) names.push_back(entry->first);
    layer_by_parameter.push_back(entry->second);
  }

  // For each layer, the gradient's sum of squares and then the weights'.
  const Tensor totals = device.zeros(DType::fp64, 1, 2 * std::ssize(names), Purpose::workspace);
  const parallel::BucketTensors& masters = store.weights().masters();
  for (const parallel::Piece& piece : store.buckets().owned_pieces()) {
    const int64_t at = 2 * layer_by_parameter[piece.id];
    add_squares(device, piece.in(store.gradients().reduced()), totals.slice_cols({at, at + 1}));
    add_squares(device, piece.in(masters), totals.slice_cols({at + 1, at + 2}));
  }
  decoder.mesh().world().all_reduce(totals).wait();
  if (!job.leads()) return;

  std::vector<double> squares(totals.cols);
  device.download(totals, squares.data());
  Json gradients = Json::object(), weights = Json::object();
  for (size_t layer = 0; layer < names.size(); ++layer) {
    gradients.set(names[layer], std::sqrt(squares[2 * layer]) / loss_scale);
    weights.set(names[layer], std::sqrt(squares[2 * layer + 1]));
  }
  row.set("layer_grad_norms", gradients).set("layer_weight_norms", weights);
}

}  // namespace weft::run
