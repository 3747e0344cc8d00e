#include "model/moe/router.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace weft::model {
namespace {

template <class T>
std::vector<T> on_host(Device& device, const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  device.download(tensor, values.data());
  return values;
}

// A counting sort, which keeps the tokens of each expert in order.
void sort_assignments(Device& device, std::span<const float> expert_bits, const MoEConfig& experts,
                      Routing& routing) {
  std::vector<int32_t> next_row(experts.count + 1);
  for (const float bits : expert_bits) ++next_row[std::bit_cast<int32_t>(bits) + 1];
  std::partial_sum(next_row.begin(), next_row.end(), next_row.begin());
  const int64_t count = std::ssize(expert_bits);
  std::vector<int32_t> slots_then_tokens(2 * count);  // One upload for both.
  for (int64_t i = 0; i < count; ++i) {
    const int32_t slot = next_row[std::bit_cast<int32_t>(expert_bits[i])]++;
    slots_then_tokens[i] = slot;
    slots_then_tokens[count + slot] = static_cast<int32_t>(i / experts.top_k);
  }
  const Tensor both = device.indices(slots_then_tokens);
  routing.slots = both.slice_rows({0, count}).reshape(count / experts.top_k, experts.top_k);
  routing.tokens = both.slice_rows({count, 2 * count});
}

}  // namespace

Router::Router(Context& context, parallel::UnitId unit, int layer, const std::string& name)
    : context_(context),
      layer_(layer),
      weight_(context.store.declare(unit, {name + ".weight",
                                           {context.config.experts.count, context.config.hidden_size},
                                           {.init_std = context.config.init_std},
                                           {.partial_gradient = context.mesh.tp().size() > 1}})) {}

void Router::choose(int micro_batch, const Tensor& x, Routing& routing) const {
  Device& device = context_.device;
  const MoEConfig& experts = context_.config.experts;
  routing.probabilities = device.allocate(DType::fp32, x.rows, experts.count);
  routing.weights = device.allocate(DType::fp32, x.rows, experts.top_k);
  const Tensor logits = device.allocate_like(routing.probabilities);
  device.matmul({.a = x, .b = context_.store.weight(weight_), .c = logits, .transpose_b = true});
  Route call{logits, routing.probabilities, routing.experts, routing.weights, experts.normalizes};
  device.route(call);
  if (!context_.pass.review_routing) return;

  std::vector<int32_t> chosen = on_host<int32_t>(device, routing.experts);
  context_.pass.review_routing(layer_, on_host<int32_t>(device, context_.batches[micro_batch].places()),
                               on_host<float>(device, routing.probabilities), chosen);
  device.upload(chosen.data(), routing.experts);
  call.is_given = true;
  device.route(call);
}

Routing Router::forward(int micro_batch, const Tensor& x, parallel::Mode mode) const {
  Device& device = context_.device;
  parallel::Mesh& mesh = context_.mesh;
  DeviceBatch& batch = context_.batches[micro_batch];
  const MoEConfig& experts = context_.config.experts;

  // All that the host needs lies in one buffer, for one download: the sequences' sums, each expert rank's
  // sums over its sequences, and this rank's choices.
  const int64_t width = int64_t{2} * experts.count;
  const Range of_sequences{0, batch.sequences() * width};
  const Range of_ranks = Range{0, mesh.ep().size() * width}.shifted(of_sequences.end);
  const Range of_choices = Range{0, x.rows * experts.top_k}.shifted(of_ranks.end);
  const Tensor report = device.zeros(DType::fp32, 1, of_choices.end);
  const Tensor sequence_sums = report.slice_cols(of_sequences).reshape(batch.sequences(), width);
  Routing routing{.experts = report.slice_cols(of_choices).reshape(x.rows, experts.top_k)};
  routing.experts.dtype = DType::i32;

  choose(micro_batch, x, routing);
  device.route_sums({routing.probabilities, routing.experts, batch.sequence_bounds(), sequence_sums});
  device.add_column_sums({sequence_sums, mesh.ep().own_part(report.slice_cols(of_ranks))});
  mesh.ep().all_gather(report.slice_cols(of_ranks)).wait();
  if (mode != parallel::Mode::evaluate) mesh.cp().all_reduce(sequence_sums).wait();
  const std::vector<float> host = on_host<float>(device, report);

  for (int64_t at = of_ranks.begin; at < of_ranks.end; at += width) {
    routing.counts.insert(routing.counts.end(), host.begin() + at, host.begin() + at + experts.count);
  }
  sort_assignments(device, std::span(host).subspan(of_choices.begin), experts, routing);
  // Tensor ranks all route alike, and the first speaks for them.
  if (mode != parallel::Mode::evaluate && mesh.place().tp == 0)
    balance(micro_batch, host.data(), mode, routing);
  return routing;
}

void Router::balance(int micro_batch, const float* sums, parallel::Mode mode, Routing& routing) const {
  const DecoderConfig& config = context_.config;
  const DeviceBatch& batch = context_.batches[micro_batch];
  const int64_t count = config.experts.count;
  const auto layers = std::count_if(config.blocks.begin(), config.blocks.end(),
                                    [](const auto& block) { return block.has_experts; });
  const bool reports = mode == parallel::Mode::train && context_.mesh.place().cp == 0;
  std::vector<float> slopes;
  for (int64_t sequence = 0; sequence < batch.sequences(); ++sequence, sums += 2 * count) {
    const auto tokens = static_cast<double>(batch.sequence_length(sequence));
    for (int64_t expert = 0; expert < count; ++expert) {
      const double slope =
          static_cast<double>(count) * sums[expert] / (tokens * tokens * static_cast<double>(layers));
      slopes.push_back(
          static_cast<float>(slope * config.experts.balance_coefficient * context_.pass.balance_scale));
      if (!reports) continue;
      context_.routing.balance_loss += slope * sums[count + expert];
      context_.routing.load[layer_ * count + expert] += sums[expert];
    }
  }
  if (config.experts.balance_coefficient == 0) return;
  routing.slopes = context_.device.allocate(DType::fp32, batch.sequences(), count);
  context_.device.upload(slopes.data(), routing.slopes);
}

void Router::backward(int micro_batch, const Tensor& x, const Routing& routing, const Tensor& dweights,
                      const Tensor& dx, parallel::WgradQueue& queue) const {
  const Tensor dlogits = context_.activation(x.rows, context_.config.experts.count);
  context_.device.route_backward({routing.probabilities, routing.experts, dweights,
                                  context_.config.experts.normalizes,
                                  context_.batches[micro_batch].sequence_bounds(), routing.slopes, dlogits});
  context_.device.matmul({.a = dlogits, .b = context_.store.weight(weight_), .c = dx, .addend = dx});
  queue.add([this, x, dlogits] {
    const auto [values, written] = context_.store.gradient(weight_);
    context_.device.matmul(
        {.a = dlogits, .b = x, .c = values, .transpose_a = true, .addend = written ? values : Tensor{}});
  });
}

}  // namespace weft::model
