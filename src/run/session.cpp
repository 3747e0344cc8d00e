#include "run/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "engine/state_transfer.hpp"
#include "job/watchdog.hpp"
#include "optim/optimizer.hpp"
#include "optim/schedules.hpp"

namespace weft::run {
namespace {

double per_target(double total, int64_t targets) {
  return targets > 0 ? total / static_cast<double>(targets) : 0;
}

parallel::Mesh connect_mesh(const engine::Machine& machine, const engine::Layout& layout,
                            const model::DecoderConfig& config, Timeline& timeline,
                            const SessionStart& start) {
  machine.job.watchdog().end_start_up();
  parallel::Mesh mesh(layout.mesh, machine.job.rank(), machine.make_group,
                      layout.traces ? &timeline : nullptr);
  model::Decoder::open_groups(mesh, config, layout.decoder);
  if (start.check_memory) start.check_memory();
  return mesh;
}

}  // namespace

Session::Session(const engine::Machine& machine, const engine::Layout& layout, const hf::ModelSource& model,
                 uint64_t seed, const SessionStart& start)
    : job_(machine.job),
      micro_batch_(layout.micro_batch),
      timeline_(machine.device),
      mesh_(connect_mesh(machine, layout, model.config(), timeline_, start)),
      decoder_(machine.device, mesh_, model.config(), layout.decoder, layout.store) {
  if (const io::TensorSource* weights = model.weights()) {
    load(model, *weights, start);
  } else {
    engine::draw_fresh_weights(machine.device, decoder_.store(), seed);
  }
}

void Session::load(const hf::ModelSource& model, const io::TensorSource& weights, const SessionStart& start) {
  std::vector<std::string> unused;
  std::string damage;
  try {
    const hf::ImportedTensors imported =
        hf::import_tensors(weights, model.path(), model.config_file.architecture.tensors,
                           engine::tensor_list(decoder_.store()), job_.leads());
    unused = imported.unused;
    engine::read_weights(decoder_, *imported.parameters, model.path());
    if (start.loads_moments) engine::read_moments(decoder_, *model.checkpoint());
  } catch (const io::DamagedCheckpoint& error) {
    damage = error.what();
  }
  damage = job_.first_message(damage);
  damaged_ = !damage.empty();
  if (damaged_ && start.reports_damage) return;
  if (damaged_) throw io::DamagedCheckpoint(damage);
  if (model.checkpoint() != nullptr) model.checkpoint()->close_shards();
  engine::share_read_state(decoder_.store(), start.loads_moments);
  if (!model.tokenizer_warning().empty() && job_.leads()) log_line("warning: " + model.tokenizer_warning());
  if (!unused.empty() && job_.leads()) {
    log_line(fmt::format("warning: the model does not use these tensors of {}: {}", model.path().string(),
                         fmt::join(unused, ", ")));
  }
}

bool Session::counts_sequences() const {
  const parallel::MeshPlace& place = mesh_.place();
  return place.tp == 0 && place.cp == 0 && place.pp == 0;
}

int64_t Session::sum_over_data_ranks(int64_t count) const { return job_.sum(counts_sequences() ? count : 0); }

StepResult Session::attempt(const options::Options& options,
                            const std::vector<model::MicroBatch>& micro_batches, int64_t loss_tokens,
                            const Progress& progress) {
  const int64_t step = progress.step + 1;
  const optim::Update update{
      .number = progress.updates + 1,
      .lr = optim::learning_rate(options.schedule, options.optimizer.lr, step, options.train.steps),
      .loss_scale = progress.scaler.scale};
  const auto sequences = static_cast<double>(options.train.global_batch);
  model::NextTokenLoss objective(static_cast<float>(per_target(update.loss_scale, loss_tokens)));
  // The next step's count rides along with this one's sums, which saves the host a collective.
  parallel::Metrics metrics(
      decoder_.device(),
      {objective.metrics(), optim::update_metrics(), {{"next_loss_tokens", 1, true}}, decoder_.metrics()});
  decoder_.train({.objective = &objective,
                  .metrics = &metrics,
                  .dropout_key = subkey(subkey(options.train.seed, "dropout"), step),
                  .aux_loss_scale = static_cast<float>(update.loss_scale / sequences),
                  .review_routing = review_routing_},
                 micro_batches);
  const std::optional<int64_t> ahead = next_batch_.loss_tokens();
  metrics["next_loss_tokens"][0] = ahead ? static_cast<double>(counts_sequences() ? *ahead : 0) : NAN;
  {
    const Span span(&timeline_, "compute", "update");
    apply_update(decoder_.device(), decoder_.store(), mesh_.world(), metrics, options.optimizer, update);
  }
  metrics.download();
  loss_tokens_ahead_ = metrics["next_loss_tokens"][0];
  const double loss = metrics["loss"][0], squares = metrics["gradient_squares"][0];
  const std::span<double> load = metrics["expert_load"];
  return {.loss = per_target(loss, loss_tokens),
          .grad_norm = std::sqrt(squares) / update.loss_scale,
          .lr = update.lr,
          .loss_tokens = loss_tokens,
          .loss_scale = update.loss_scale,
          .skipped = !std::isfinite(loss) || !std::isfinite(squares),
          .aux_loss = metrics["aux_loss"][0] / sequences,
          .expert_load = {load.begin(), load.end()}};
}

Range Session::sequences_of_next_step(const options::Options& options, Progress& progress) {
  if (!skips_) skips_.emplace(options);
  skips_->pass_over(progress);
  return Range{0, options.train.global_batch}.shifted(progress.sequences_taken);
}

void Session::read_first_batch(const options::Options& options, const data::Dataset& data,
                               Progress progress) {
  next_batch_.start(data, sequences_of_next_step(options, progress), sampler());
  next_batch_.loss_tokens();
}

StepResult Session::step(const options::Options& options, const data::Dataset& data, Progress& progress) {
  const Span span(&timeline_, "step", fmt::format("step {}", progress.step + 1));
  const Range sequences = sequences_of_next_step(options, progress);
  std::optional<std::vector<model::MicroBatch>> read = next_batch_.take(data, sequences);
  const bool counted = read && !std::isnan(loss_tokens_ahead_);
  const std::vector<model::MicroBatch> micro_batches =
      read ? std::move(*read) : data::sample_batch(data, sequences, sampler());
  const int64_t loss_tokens = counted ? std::llround(loss_tokens_ahead_)
                                      : sum_over_data_ranks(data::count_loss_tokens(micro_batches));
  if (Progress next = skips_->advanced_to(progress.step + 1, progress); next.step < options.train.steps)
    next_batch_.start(data, sequences_of_next_step(options, next), sampler());

  const optim::LossScaleConfig& rules = options.loss_scale;
  double& scale = progress.scaler.scale;
  if (!options::scales_loss(options)) progress.scaler = {};
  if (options::scales_loss(options))
    scale = std::clamp(progress.step == 0 ? rules.init : scale, rules.min, rules.max);
  StepResult result;
  // After an overflow the same batch is tried again, so that a step sees the same data in every precision.
  for (int64_t overflows = 0;; ++overflows) {
    result = attempt(options, micro_batches, loss_tokens, progress);
    result.overflows = overflows;
    if (!options::scales_loss(options)) break;
    const bool again = result.skipped && scale > rules.min;
    progress.scaler.record(rules, result.skipped);
    if (!again) break;
  }

  ++progress.step;
  progress.sequences_taken = sequences.end;
  progress.updates += result.skipped ? 0 : 1;
  progress.bad_steps_in_a_row = result.skipped ? progress.bad_steps_in_a_row + 1 : 0;
  return result;
}

std::optional<Validation> Session::validate(const data::Dataset& data, int64_t most_sequences,
                                            const std::function<bool()>& halts) {
  const std::vector<int64_t> counts = validation_sequences(data, most_sequences);
  std::vector<Score> scores;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (i > 0 && halts && halts()) return {};
    const std::optional<Score> result = score(data.sources()[i].sequences, counts[i], halts);
    if (!result) return {};
    scores.push_back(*result);
  }
  return sum_up(data, scores);
}

std::optional<Score> Session::score(const data::SequenceSource& source, int64_t count,
                                    const std::function<bool()>& halts) {
  const int64_t round = engine::kValidationMicroBatches * micro_batch_ * mesh_.shape().dp;
  model::NextTokenLoss objective;
  parallel::Metrics metrics(decoder_.device(), {objective.metrics()});
  int64_t scored = 0;
  for (int64_t first = 0; first < count; first += round) {
    if (first > 0 && halts && halts()) return {};
    const std::vector<model::MicroBatch> micro_batches =
        data::sample_batch([&](int64_t place) { return source.sequence(place); },
                           {first, std::min(count, first + round)}, sampler());
    scored += data::count_loss_tokens(micro_batches);
    decoder_.evaluate({.objective = &objective, .metrics = &metrics}, micro_batches);
  }
  metrics.sum_over(mesh_.world());
  metrics.download();
  const double loss = metrics["loss"][0];
  scored = sum_over_data_ranks(scored);
  return Score{per_target(loss, scored), scored};
}

}  // namespace weft::run
