#include "engine/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "optim/schedules.hpp"

namespace weft::engine {
namespace {

double per_token(double total, int64_t tokens) {
  return tokens > 0 ? total / static_cast<double>(tokens) : 0;
}

parallel::Mesh connect_mesh(const RankResources& resources, const model::DecoderConfig& model,
                            const Layout& layout, Timeline& timeline) {
  parallel::Mesh mesh(resources.make_group, layout.mesh, resources.rank, layout.traces ? &timeline : nullptr);
  model::Decoder::open_groups(mesh, model, layout.decoder);
  if (resources.on_connected) resources.on_connected();
  return mesh;
}

}  // namespace

Trainer::Trainer(const RankResources& resources, const model::DecoderConfig& model, const Layout& layout,
                 const TrainerConfig& config)
    : layout_(layout),
      config_(config),
      timeline_(resources.device),
      mesh_(connect_mesh(resources, model, layout, timeline_)),
      decoder_(resources.device, mesh_, model, layout.decoder, layout.store),
      optimizer_(optim::make_optimizer(decoder_.store(), config.optimizer)) {}

void Trainer::draw_weights() { draw_fresh_weights(decoder_.device(), decoder_.store(), config_.seed); }

StepResult Trainer::attempt(const Batch& batch, const TrainerState& state) {
  const int64_t step = state.step + 1;
  const optim::Update update{
      .number = state.updates + 1,
      .lr = optim::learning_rate(config_.schedule, config_.optimizer.lr, step, config_.steps),
      .loss_scale = state.scaler.scale};
  model::NextTokenLoss objective(static_cast<float>(per_token(update.loss_scale, batch.loss_tokens)));
  const std::initializer_list<parallel::Metrics::Fields> fields{objective.metrics(),
                                                                optim::Optimizer::metrics(),
                                                                {{.name = "ahead", .from_host = true}},
                                                                decoder_.metrics()};
  parallel::Metrics metrics(decoder_.device(), fields);
  decoder_.train(
      {.objective = &objective,
       .metrics = &metrics,
       .dropout_key = subkey(subkey(config_.seed, "dropout"), step),
       .aux_loss_scale = static_cast<float>(update.loss_scale / static_cast<double>(config_.global_batch)),
       .review_routing = review_routing_},
      batch.micro_batches);
  if (batch.before_update) metrics["ahead"][0] = batch.before_update();
  {
    const Span span(&timeline_, "compute", "update");
    optimizer_->step(mesh_.world(), metrics, update);
  }
  metrics.download();

  const double loss = metrics["loss"][0], squares = metrics["gradient_squares"][0];
  StepResult result{.loss = per_token(loss, batch.loss_tokens),
                    .grad_norm = std::sqrt(squares) / update.loss_scale,
                    .lr = update.lr,
                    .loss_tokens = batch.loss_tokens,
                    .loss_scale = update.loss_scale,
                    .skipped = !std::isfinite(loss) || !std::isfinite(squares)};
  for (const parallel::Metrics::Fields& list : fields) {
    for (const parallel::Metrics::Field& field : list)
      result.sums[field.name].assign(metrics[field.name].begin(), metrics[field.name].end());
  }
  return result;
}

StepResult Trainer::step(const Batch& batch, TrainerState& state) {
  const std::optional<optim::LossScaleConfig>& rules = config_.loss_scale;
  double& scale = state.scaler.scale;
  if (rules) {
    scale = std::clamp(state.step == 0 ? rules->init : scale, rules->min, rules->max);
  } else {
    state.scaler = {};
  }
  StepResult result;
  // After an overflow the same batch is tried again, so that a step sees the same data in every precision.
  for (int64_t overflows = 0;; ++overflows) {
    result = attempt(batch, state);
    result.overflows = overflows;
    const bool again = rules && result.skipped && scale > rules->min;
    if (rules) state.scaler.record(*rules, result.skipped);
    if (!again) break;
  }
  ++state.step;
  state.updates += result.skipped ? 0 : 1;
  state.bad_steps_in_a_row = result.skipped ? state.bad_steps_in_a_row + 1 : 0;
  return result;
}

double Trainer::evaluate(const MicroBatchSource& source) {
  model::NextTokenLoss objective;
  parallel::Metrics metrics(decoder_.device(), {objective.metrics()});
  for (std::vector<model::MicroBatch> micro_batches; source(micro_batches); micro_batches.clear())
    decoder_.evaluate({.objective = &objective, .metrics = &metrics}, micro_batches);
  metrics.sum_over(mesh_.world());
  metrics.download();
  return metrics["loss"][0];
}

}  // namespace weft::engine
