#include "options/resolve_trainer.hpp"

#include <algorithm>
#include <cmath>

#include "base/error.hpp"

namespace weft::options {
namespace {

// 0.1 of 30 steps are 3 steps, although the product of those doubles is just above 3.
int64_t whole_steps(double steps) {
  return static_cast<int64_t>(std::min(1e15, std::ceil(steps * (1 - 1e-14))));
}

}  // namespace

int64_t steps_of_run(const Options& options, const std::function<int64_t()>& sequences_per_epoch) {
  const Options::Train& train = options.train;
  if (train.tokens > 0) return ceil_div(train.tokens, train.global_batch * options.data.seq_len);
  if (train.epochs == 0) return train.steps;
  return whole_steps(train.epochs * static_cast<double>(sequences_per_epoch()) /
                     static_cast<double>(train.global_batch));
}

std::optional<optim::LossScaleConfig> loss_scale_config(Options options, DType precision) {
  std::string_view given;
  for (const Option& option : option_table(options)) {
    if (option.key.starts_with("loss_scale.") && option.given()) given = option.key;
  }
  if (precision == DType::fp32 && !given.empty()) {
    refuse("{} is given, but in fp32 the loss is never scaled; leave it out, or use train.precision=fp16",
           given);
  }
  if (precision != DType::fp16 && given.empty()) return {};

  optim::LossScaleConfig rules = options.loss_scale;
  const auto fill = [](auto& value, auto fallback) {
    if (value == 0) value = fallback;
  };
  fill(rules.growth, 2.0);
  fill(rules.backoff, 0.5);
  fill(rules.interval, 1000);
  fill(rules.hysteresis, 2);
  fill(rules.min, std::min({1.0, rules.init > 0 ? rules.init : 1, rules.max > 0 ? rules.max : 1}));
  fill(rules.max, std::max({0x1p24, rules.init, rules.min}));
  fill(rules.init, std::min(std::max(0x1p16, rules.min), rules.max));
  if (rules.init < rules.min || rules.init > rules.max) {
    refuse("loss_scale.min, .init and .max are {}, {} and {}; they must rise in that order", rules.min,
           rules.init, rules.max);
  }
  return rules;
}

engine::TrainerConfig trainer_config(const Options& options, const engine::Layout& layout, int64_t steps) {
  using enum optim::Decay;
  const Options::Schedule& schedule = options.schedule;
  engine::TrainerConfig config{
      .seed = static_cast<uint64_t>(options.train.seed),
      .steps = steps,
      .global_batch = options.train.global_batch,
      .optimizer = options.optimizer,
      .schedule = {.decay = named<optim::Decay>(
                       schedule.decay,
                       {{"cosine", cosine}, {"linear", linear}, {"wsd", wsd}, {"constant", constant}}),
                   .warmup_steps = schedule.warmup_ratio < 0
                                       ? schedule.warmup_steps
                                       : whole_steps(schedule.warmup_ratio * static_cast<double>(steps)),
                   .init_steps = schedule.init_steps,
                   .min_lr = schedule.min_lr,
                   .decay_steps = schedule.decay_steps < 0 ? steps / 10 : schedule.decay_steps},
      .loss_scale = loss_scale_config(options, layout.store.compute_type),
      .z_loss = options.train.z_loss,
      .router_bias_rate = options.model.router_bias_rate};
  if (options.optimizer.given_momentum >= 0) config.optimizer.momentum = options.optimizer.given_momentum;
  if (options.dpo.beta > 0) config.dpo_beta = options.dpo.beta;
  return config;
}

Options as_recorded(Options options, const engine::Layout& layout, const engine::TrainerConfig& trainer) {
  options.train.steps = trainer.steps;
  options.train.tokens = 0;
  options.train.epochs = 0;
  options.schedule.warmup_steps = trainer.schedule.warmup_steps;
  options.schedule.warmup_ratio = -1;
  if (layout.store.muon) options.optimizer.given_momentum = trainer.optimizer.momentum;
  if (layout.decoder.takes_pairs) options.dpo.beta = trainer.dpo_beta;
  options.train.micro_batch = layout.micro_batch;
  if (trainer.schedule.decay == optim::Decay::wsd)
    options.schedule.decay_steps = trainer.schedule.decay_steps;
  if (trainer.loss_scale) options.loss_scale = *trainer.loss_scale;
  if (options.checkpoint.keep_every < 0) options.checkpoint.keep_every = trainer.steps / 10;
  Options::Parallel& parallel = options.parallel;
  parallel.dp = layout.mesh.dp;
  parallel.zero_size = layout.mesh.zero_size;
  parallel.inner_ring = layout.mesh.inner_ring;
  parallel.chunks = layout.decoder.pipeline.chunks;
  if (parallel.bucket_mb == 0)
    parallel.bucket_mb = static_cast<double>(layout.store.bucket_bytes_for(layout.mesh.zero_size) >> 20);
  return options;
}

}  // namespace weft::options
