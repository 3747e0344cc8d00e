#include "optim/optimizer.hpp"

#include <array>
#include <cmath>

#include "optim/schedules.hpp"

namespace weft::optim {
namespace {

bool decays(parallel::Role role) { return role != parallel::Role::norm && role != parallel::Role::bias; }

class AdamWOptimizer final : public Optimizer {
 public:
  static constexpr std::array<std::string_view, 2> kState{"exp_avg", "exp_avg_sq"};

  AdamWOptimizer(parallel::ParameterStore& store, const OptimizerConfig& config)
      : Optimizer(store, config, kState) {}

 private:
  // One slice for each stretch of a bucket with one weight decay. Padding is zero and stays zero.
  void apply(const Tensor& factor, const Update& update) override {
    const parallel::Buckets& buckets = store_.buckets();
    const parallel::BucketTensors& masters = store_.weights().masters();
    const double beta2 = beta2_at(config_, update.number);
    AdamW call{.factor = factor,
               .lr = update.lr,
               .beta1 = config_.beta1,
               .beta2 = beta2,
               .epsilon = config_.eps,
               .correction1 = 1 - std::pow(config_.beta1, update.number),
               .correction2 = 1 - std::pow(beta2, update.number)};
    for (int i = 0; i < buckets.size(); ++i) {
      if (buckets[i].frozen) continue;
      const std::vector<parallel::ParameterId>& ids = buckets[i].parameters;
      for (size_t first = 0, end = 0; first < ids.size(); first = end) {
        const bool decay = decays(store_.spec(ids[first]).role);
        while (end < ids.size() && decays(store_.spec(ids[end]).role) == decay) ++end;
        const Range stretch{buckets.place_of(ids[first]).begin, buckets.place_of(ids[end - 1]).end};
        const Range own = stretch.overlap(buckets[i].held).shifted(-buckets[i].held.begin);
        if (own.empty()) continue;
        const Tensor weights = store_.weights().held()[i].slice_cols(own);
        call.slices.push_back({.master = masters[i].slice_cols(own),
                               .exp_avg = state_[0].tensors[i].slice_cols(own),
                               .exp_avg_sq = state_[1].tensors[i].slice_cols(own),
                               .gradient = store_.gradients().reduced()[i].slice_cols(own),
                               .rounded = weights.dtype != DType::fp32 ? weights : Tensor{},
                               .weight_decay = decay ? config_.weight_decay : 0});
      }
    }
    store_.device().adamw(call);
  }
};

}  // namespace

Optimizer::Optimizer(parallel::ParameterStore& store, const OptimizerConfig& config,
                     std::span<const std::string_view> state_names)
    : store_(store), config_(config) {
  for (const std::string_view name : state_names) {
    state_.push_back({name, store.gradients().reduced()});
    for (Tensor& tensor : state_.back().tensors) {
      if (tensor) tensor = store.device().zeros(DType::fp32, 1, tensor.cols, Purpose::optimizer);
    }
  }
}

void Optimizer::step(Group& world, parallel::Metrics& sums, const Update& update) {
  store_.gradients().add_squares(sums.on_device("gradient_squares"));
  sums.sum_over(world);
  const Tensor factor = store_.device().allocate(DType::fp32, 1, 1, Purpose::workspace);
  store_.device().gradient_factor({.squares = sums.on_device("gradient_squares"),
                                   .loss = sums.on_device("loss"),
                                   .factor = factor,
                                   .loss_scale = update.loss_scale,
                                   .max_norm = config_.clip_grad_norm});
  apply(factor, update);
  store_.weights().publish_update();
}

std::unique_ptr<Optimizer> make_optimizer(parallel::ParameterStore& store, const OptimizerConfig& config) {
  return std::make_unique<AdamWOptimizer>(store, config);
}

int64_t state_bytes_per_parameter() { return std::ssize(AdamWOptimizer::kState) * size_of(DType::fp32); }

}  // namespace weft::optim
