#include "engine/trainer.hpp"

#include <algorithm>
#include <cmath>

#include "engine/router_balance.hpp"
#include "optim/schedules.hpp"
#include "parallel/ordered_group.hpp"

namespace weft::engine {
namespace {

double mean_over(double total, int64_t count) { return count > 0 ? total / static_cast<double>(count) : 0; }

parallel::Mesh connect_mesh(const RankResources& resources, const model::DecoderConfig& model,
                            const Layout& layout, Timeline& timeline) {
  const auto make_ordered = [make = resources.make_group, &device = resources.device](
                                int color, int rank, int size, const parallel::GroupRole& role) {
    std::unique_ptr<Group> group = make(color, rank, size, role);
    if (role.cargo != parallel::Cargo::activations) return group;
    return parallel::with_ordered_sums(device, std::move(group));
  };
  parallel::Mesh mesh(layout.store.exact ? make_ordered : resources.make_group, layout.mesh, resources.rank,
                      layout.traces ? &timeline : nullptr);
  open_groups(mesh, model, layout);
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
      decoder_(resources.device, mesh_, model, layout.decoder, layout.store, resources.host),
      optimizer_(decoder_.store(), config.optimizer) {}

void Trainer::draw_weights() { draw_fresh_weights(decoder_.device(), decoder_.store(), config_.seed); }

std::unique_ptr<model::Objective> Trainer::objective_for(int64_t loss_tokens, double loss_scale) const {
  if (layout_.decoder.takes_pairs)
    return std::make_unique<model::PreferenceLoss>(reference_, config_.dpo_beta,
                                                   mean_over(loss_scale, config_.global_batch));
  return std::make_unique<model::NextTokenLoss>(mean_over(loss_scale, loss_tokens), config_.z_loss);
}

StepResult Trainer::attempt(const Batch& batch, const TrainerState& state) {
  parallel::FixedPoint* fixed_point = decoder_.store().gradients().fixed_point();
  const int64_t step = state.step + 1;
  const optim::Update update{
      .number = state.updates + 1,
      .lr = optim::learning_rate(config_.schedule, config_.optimizer.lr, step, config_.steps),
      .loss_scale = state.scaler.scale};
  const bool is_dpo = layout_.decoder.takes_pairs;
  const std::unique_ptr<model::Objective> objective = objective_for(batch.loss_tokens, update.loss_scale);
  const std::initializer_list<parallel::Metrics::Fields> fields{
      objective->metrics(),
      optim::Optimizer::metrics(),
      {{.name = "ahead", .from_host = true, .is_count = true},
       {.name = "tokens", .from_host = true, .is_count = true}},
      decoder_.metrics(),
      fixed_point != nullptr ? parallel::FixedPoint::metrics() : parallel::Metrics::Fields{}};
  parallel::Metrics metrics(decoder_.device(), fields, layout_.store.exact);
  // A tied weight gets two terms from a micro-batch, on each rank that has a part of that.
  if (fixed_point != nullptr)
    fixed_point->begin_step(state.gradient_range, 2 * ceil_div(config_.global_batch, layout_.micro_batch) *
                                                      layout_.mesh.tp * layout_.mesh.cp);
  decoder_.train(
      {.objective = objective.get(),
       .metrics = &metrics,
       .dropout_key = subkey(subkey(config_.seed, "dropout"), step),
       .aux_loss_scale = is_dpo ? 0 : static_cast<float>(mean_over(update.loss_scale, config_.global_batch)),
       .review_routing = review_routing_},
      batch.micro_batches);
  if (const parallel::MeshPlace& place = mesh_.place(); place.tp == 0 && place.cp == 0 && place.pp == 0) {
    for (const model::MicroBatch& sequences : batch.micro_batches) {
      for (const model::Sequence& sequence : sequences)
        metrics["tokens"][0] += static_cast<double>(sequence.ids.size());
    }
  }
  if (batch.before_update) metrics["ahead"][0] = batch.before_update();
  {
    const Span span(&timeline_, "compute", "update");
    optimizer_.step(mesh_.world(), metrics, update);
  }
  metrics.download();

  const double loss = metrics["loss"][0], squares = metrics["gradient_squares"][0];
  StepResult result{.loss = mean_over(loss, is_dpo ? config_.global_batch : batch.loss_tokens),
                    .grad_norm = std::sqrt(squares) / update.loss_scale,
                    .lr = update.lr,
                    .loss_tokens = batch.loss_tokens,
                    .tokens = std::llround(metrics["tokens"][0]),
                    .loss_scale = update.loss_scale,
                    .skipped = !std::isfinite(loss) || !std::isfinite(squares)};
  if (fixed_point != nullptr) result.exact = fixed_point->outcome();
  for (const parallel::Metrics::Fields& list : fields) {
    for (const parallel::Metrics::Field& field : list)
      result.sums[field.name].assign(metrics[field.name].begin(), metrics[field.name].end());
  }
  return result;
}

// The second attempt has the terms of the first, and so fits. If a machine is faulty, the step is skipped.
StepResult Trainer::attempt_in_range(const Batch& batch, TrainerState& state) {
  for (bool is_first = true;; is_first = false) {
    StepResult result = attempt(batch, state);
    if (!result.exact) return result;
    state.gradient_range = result.exact->next_range;
    if (result.exact->fits || !is_first) return result;
  }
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
    result = attempt_in_range(batch, state);
    result.overflows = overflows;
    const bool again = rules && result.skipped && scale > rules->min;
    if (rules) state.scaler.record(*rules, result.skipped);
    if (!again) break;
  }
  if (config_.router_bias_rate > 0 && !result.skipped)
    balance_routers(decoder_, result.sums.at("expert_load"), config_.router_bias_rate);
  ++state.step;
  state.updates += result.skipped ? 0 : 1;
  state.bad_steps_in_a_row = result.skipped ? state.bad_steps_in_a_row + 1 : 0;
  return result;
}

parallel::Metrics Trainer::run_evaluation(model::Objective& objective, const MicroBatchSource& source) {
  parallel::Metrics metrics(decoder_.device(), {objective.metrics()}, layout_.store.exact);
  for (std::vector<model::MicroBatch> micro_batches; source(micro_batches); micro_batches.clear())
    decoder_.evaluate({.objective = &objective, .metrics = &metrics}, micro_batches);
  return metrics;
}

std::map<std::string_view, double> Trainer::evaluate(const MicroBatchSource& source) {
  const std::unique_ptr<model::Objective> objective = objective_for(0, 1);
  parallel::Metrics metrics = run_evaluation(*objective, source);
  metrics.sum_over(mesh_.world());
  metrics.download();
  std::map<std::string_view, double> sums;
  for (const parallel::Metrics::Field& field : objective->metrics())
    sums[field.name] = metrics[field.name][0];
  return sums;
}

model::ReferenceScores Trainer::score_pairs(const MicroBatchSource& source) {
  model::PreferenceLoss objective(reference_, config_.dpo_beta);
  run_evaluation(objective, source);
  return objective.own_scores();
}

}  // namespace weft::engine
