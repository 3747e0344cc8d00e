#include "run/watch/step_metrics.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <vector>

namespace weft::run {
namespace {

// "model.layers.3" for all of that block's parameters, and outside the blocks a name such as "model.norm".
std::string layer_of(const std::string& parameter, const std::string& blocks) {
  const bool in_block = parameter.starts_with(blocks + ".");
  return parameter.substr(0, in_block ? parameter.find('.', blocks.size() + 1) : parameter.rfind('.'));
}

// The values are the `host`'s if there is one.
void add_squares(Device& device, const Tensor& values, const Tensor& total, Device* host = nullptr) {
  if (!values) return;
  if (host == nullptr && values.dense() && values.dtype == DType::fp32)
    return device.add_squares({{values.flat()}, total});
  for (const Box& box : cut_into_pieces({{0, values.rows}, {0, values.cols}})) {
    const Tensor dense = device.allocate(DType::fp32, box.rows.size(), box.cols.size(), Purpose::workspace);
    if (host == nullptr) {
      device.copy(values.slice(box), dense);
    } else {
      std::vector<float> staged(box.size());
      host->download(values.slice(box), staged.data());
      device.upload(staged.data(), dense);
    }
    device.add_squares({{dense.flat()}, total});
  }
}

// A sum over the layers can look even while one layer has collapsed, so the worst layer has its own figure.
void add_expert_metrics(const engine::StepResult& result, const model::MoESpec& moe, int64_t sequences,
                        Json& row) {
  const int64_t experts = moe.count;
  const std::vector<double>& load = result.sums.at("expert_load");
  const double total = std::max(1.0, std::reduce(load.begin(), load.end()));
  std::vector<double> shares(experts);
  double imbalance = 1;
  for (auto layer = load.begin(); layer != load.end(); layer += experts) {
    const double mean = std::reduce(layer, layer + experts) / static_cast<double>(experts);
    if (mean > 0) imbalance = std::max(imbalance, *std::max_element(layer, layer + experts) / mean);
    for (int64_t expert = 0; expert < experts; ++expert) shares[expert] += layer[expert];
  }
  for (double& share : shares) share /= total;
  if (moe.has_aux_loss) row.set("aux_loss", result.sums.at("aux_loss")[0] / static_cast<double>(sequences));
  row.set("expert_load", Json::array_of(shares)).set("expert_imbalance", imbalance);
}

}  // namespace

Json step_metrics(engine::Trainer& trainer, int64_t step, const engine::StepResult& result,
                  double tokens_per_second, int64_t peak_bytes) {
  Json row = Json::object().set("step", step).set("loss", result.loss).set("grad_norm", result.grad_norm);
  row.set("lr", result.lr).set("scored_tokens", result.loss_tokens).set("tokens_per_s", tokens_per_second);
  row.set("peak_memory_mib", static_cast<double>(peak_bytes) / (1 << 20));
  const auto add_mean = [&](const char* name, int64_t count) {
    if (result.sums.contains(name))
      row.set(name, result.sums.at(name)[0] / static_cast<double>(std::max<int64_t>(1, count)));
  };
  add_mean("z_loss", result.loss_tokens);
  for (const char* name : {"reward_margin", "reward_accuracy"}) add_mean(name, trainer.config().global_batch);
  if (const model::MoESpec* moe = trainer.decoder().config().moe())
    add_expert_metrics(result, *moe, trainer.config().global_batch, row);
  if (trainer.config().loss_scale) row.set("loss_scale", result.loss_scale);
  if (result.exact) row.set("gradient_checksum", fmt::format("{:016x}", result.exact->checksum));
  if (result.overflows > 0) row.set("overflows", result.overflows);
  if (result.skipped) row.set("skipped", true);
  return row;
}

void add_layer_norms(job::HostGroup& job, model::Decoder& decoder, double loss_scale, Json& row) {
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
    add_squares(device, piece.in(masters), totals.slice_cols({at + 1, at + 2}),
                store.is_offloaded(piece.bucket) ? store.host() : nullptr);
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
