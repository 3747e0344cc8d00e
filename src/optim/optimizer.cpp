#include "optim/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/strings.hpp"
#include "optim/offload.hpp"
#include "optim/schedules.hpp"

namespace weft::optim {
namespace {

Rates rates_of(const parallel::ParameterSpec& spec, const std::string& prefix,
               const OptimizerConfig& config) {
  const double usual =
      spec.role == parallel::Role::norm || spec.role == parallel::Role::bias ? 0 : config.weight_decay;
  for (const ParameterGroup& group : config.groups) {
    if (matches_glob(prefix + spec.name, group.match))
      return {group.lr_scale, group.weight_decay.value_or(usual)};
  }
  return {.weight_decay = usual};
}

}  // namespace

Optimizer::Optimizer(parallel::ParameterStore& store, OptimizerConfig config)
    : store_(store), config_(std::move(config)), state_{{"exp_avg"}, {"exp_avg_sq"}} {
  for (parallel::ParameterId id = 0; id < store.parameter_count(); ++id)
    rates_.push_back(rates_of(store.spec(id), store.options().glob_prefix, config_));
  if (store.options().muon && store.options().trains) {
    state_.push_back({"momentum", true});
    muon_.emplace(store);
  }
  for (State& state : state_) {
    state.tensors.resize(store.buckets().size());
    for (int i = 0; i < store.buckets().size(); ++i) {
      const parallel::Bucket& bucket = store.buckets()[i];
      if (bucket.frozen || store.spec(bucket.parameters.front()).takes_muon != state.is_muons) continue;
      state.tensors[i] = store.state_device(i).zeros(DType::fp32, 1, bucket.held.size(), Purpose::optimizer);
    }
  }
}

// One slice for each stretch of a bucket with the same rates. Padding is zero and stays zero.
std::vector<AdamW> Optimizer::adamw_calls(const Tensor& factor, const Update& update) {
  const parallel::Buckets& buckets = store_.buckets();
  const parallel::BucketTensors& masters = store_.weights().masters();
  std::map<double, std::vector<AdamW::Slice>> by_lr_scale;
  for (int i = 0; i < buckets.size(); ++i) {
    if (!state_[0].tensors[i]) continue;
    const std::vector<parallel::ParameterId>& ids = buckets[i].parameters;
    const auto rates_at = [&](size_t at) {
      return store_.spec(ids[at]).frozen ? std::nullopt : std::optional(rates_[ids[at]]);
    };
    for (size_t first = 0, end = 0; first < ids.size(); first = end) {
      const std::optional<Rates> rates = rates_at(first);
      while (end < ids.size() && rates_at(end) == rates) ++end;
      const Range stretch{buckets.place_of(ids[first]).begin, buckets.place_of(ids[end - 1]).end};
      const Range own = stretch.overlap(buckets[i].held).shifted(-buckets[i].held.begin);
      if (own.empty() || !rates) continue;
      const Tensor weights = store_.weights().held()[i].slice_cols(own);
      by_lr_scale[rates->lr_scale].push_back(
          {.master = masters[i].slice_cols(own),
           .exp_avg = state_[0].tensors[i].slice_cols(own),
           .exp_avg_sq = state_[1].tensors[i].slice_cols(own),
           .gradient = store_.gradients().reduced()[i].slice_cols(own),
           .rounded = weights.dtype != DType::fp32 || store_.is_offloaded(i) ? weights : Tensor{},
           .weight_decay = rates->weight_decay});
    }
  }
  const double beta2 = beta2_at(config_, update.number);
  std::vector<AdamW> calls;
  calls.reserve(by_lr_scale.size());
  for (auto& [lr_scale, slices] : by_lr_scale) {
    calls.push_back({.slices = std::move(slices),
                     .factor = factor,
                     .lr = update.lr * lr_scale,
                     .beta1 = config_.beta1,
                     .beta2 = beta2,
                     .epsilon = config_.eps,
                     .correction1 = 1 - std::pow(config_.beta1, update.number),
                     .correction2 = 1 - std::pow(beta2, update.number)});
  }
  return calls;
}

void Optimizer::step(Group& world, parallel::Metrics& sums, const Update& update) {
  Device& device = store_.device();
  parallel::FixedPoint* fixed_point = store_.gradients().fixed_point();
  fixed_point != nullptr ? fixed_point->report(sums)
                         : store_.gradients().add_squares(sums.on_device("gradient_squares"));
  sums.sum_over(world);
  if (fixed_point != nullptr) fixed_point->conclude(sums);
  const auto factor_for = [&](double loss_scale, double max_norm) {
    Tensor factor = device.allocate(DType::fp32, 1, 1, Purpose::workspace);
    device.gradient_factor(
        {sums.on_device("gradient_squares"), sums.on_device("loss"), factor, loss_scale, max_norm});
    return factor;
  };
  const Tensor factor = factor_for(update.loss_scale, config_.clip_grad_norm);
  for (const AdamW& call : adamw_calls(factor, update))
    store_.host() != nullptr ? adamw_on_host(device, *store_.host(), call) : device.adamw(call);
  if (muon_) {
    muon_->update({.momenta = state_.back().tensors,
                   .rates = rates_,
                   .factor = factor,
                   .gate = factor_for(1, 0),
                   .lr = update.lr,
                   .momentum = config_.momentum});
  }
  store_.weights().publish_update();
}

}  // namespace weft::optim
