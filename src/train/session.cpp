#include "train/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/log.hpp"
#include "core/watchdog.hpp"
#include "train/models/weights.hpp"
#include "train/optimizer.hpp"
#include "train/schedules.hpp"

namespace weft {
namespace {

double per_target(double total, int64_t targets) {
  return targets > 0 ? total / static_cast<double>(targets) : 0;
}

Mesh connect_mesh(const Machine& machine, const Layout& layout, const DecoderConfig& config,
                  Timeline& timeline, const SessionStart& start) {
  machine.job.watchdog().end_start_up();
  Mesh mesh(layout.mesh, machine.job.rank(), machine.make_group, layout.traces ? &timeline : nullptr);
  Decoder::open_groups(mesh, config, layout.decoder);
  if (start.check_memory) start.check_memory();
  return mesh;
}

}  // namespace

Session::Session(const Machine& machine, const Layout& layout, const ModelSource& model, uint64_t seed,
                 const SessionStart& start)
    : job_(machine.job),
      micro_batch_(layout.micro_batch),
      timeline_(machine.device),
      mesh_(connect_mesh(machine, layout, model.config(), timeline_, start)),
      decoder_(machine.device, mesh_, model.config(), layout.decoder, layout.store) {
  if (const TensorSource* weights = model.weights()) {
    load(model, *weights, start);
  } else {
    draw_fresh_weights(machine.device, decoder_.store(), seed);
  }
}

void Session::load(const ModelSource& model, const TensorSource& weights, const SessionStart& start) {
  std::vector<std::string> unused;
  std::string damage;
  try {
    unused = read_weights(decoder_, weights, model.path(), job_.leads());
    if (start.loads_moments) read_moments(decoder_, *model.checkpoint());
  } catch (const DamagedCheckpoint& error) {
    damage = error.what();
  }
  damage = job_.first_message(damage);
  damaged_ = !damage.empty();
  if (damaged_ && start.reports_damage) return;
  if (damaged_) throw DamagedCheckpoint(damage);
  if (model.checkpoint() != nullptr) model.checkpoint()->close_shards();
  share_read_state(decoder_.store(), start.loads_moments);
  if (!model.tokenizer_warning().empty() && job_.leads()) log_line("warning: " + model.tokenizer_warning());
  if (!unused.empty() && job_.leads()) {
    log_line(fmt::format("warning: the model does not use these tensors of {}: {}", model.path().string(),
                         fmt::join(unused, ", ")));
  }
}

bool Session::counts_windows() const {
  const MeshPlace& place = mesh_.place();
  return place.tp == 0 && place.sp == 0 && place.pp == 0;
}

int64_t Session::sum_over_data_ranks(int64_t count) const { return job_.sum(counts_windows() ? count : 0); }

StepResult Session::attempt(const Options& options, const std::vector<MicroBatch>& micro_batches,
                            int64_t scored_tokens, const Progress& progress) {
  const int64_t step = progress.step + 1;
  const Update update{.number = progress.updates + 1,
                      .lr = learning_rate(options.schedule, options.optimizer.lr, step, options.train.steps),
                      .loss_scale = progress.scaler.scale};
  const auto windows = static_cast<double>(options.train.global_batch);
  const DecoderConfig& config = decoder_.config();
  const TotalsOnDevice totals(decoder_.device(), int64_t{config.layers()} * config.experts.count + 2);
  RoutingTotals routing =
      decoder_.train({.dropout_key = subkey(subkey(options.train.seed, "dropout"), step),
                      .gradient_scale = static_cast<float>(per_target(update.loss_scale, scored_tokens)),
                      .loss = totals.loss(),
                      .balance_scale = static_cast<float>(update.loss_scale / windows),
                      .review_routing = review_routing_},
                     micro_batches);
  // The next step's count rides along with this one's sums, which saves the host a collective.
  const std::optional<int64_t> ahead = next_batch_.scored_tokens();
  routing.load.push_back(ahead ? static_cast<double>(counts_windows() ? *ahead : 0) : NAN);
  routing.load.push_back(routing.balance_loss);
  totals.set_host_terms(routing.load);
  {
    const Span span(&timeline_, "compute", "update");
    apply_update(decoder_.device(), decoder_.store(), mesh_.world(), totals, options.optimizer, update);
  }
  const StepTotals sums = totals.read();
  scored_ahead_ = sums.host_terms.end()[-2];
  return {.loss = per_target(sums.loss, scored_tokens),
          .grad_norm = std::sqrt(sums.gradient_squares) / update.loss_scale,
          .lr = update.lr,
          .scored_tokens = scored_tokens,
          .loss_scale = update.loss_scale,
          .skipped = !std::isfinite(sums.loss) || !std::isfinite(sums.gradient_squares),
          .aux_loss = sums.host_terms.back() / windows,
          .expert_load = {sums.host_terms.begin(), sums.host_terms.end() - 2}};
}

Range Session::windows_of_next_step(const Options& options, Progress& progress) {
  if (!skips_) skips_.emplace(options);
  skips_->pass_over(progress);
  return Range{0, options.train.global_batch}.shifted(progress.windows_taken);
}

void Session::read_first_batch(const Options& options, const Dataset& data, Progress progress) {
  next_batch_.start(data, windows_of_next_step(options, progress), dealing());
  next_batch_.scored_tokens();
}

StepResult Session::step(const Options& options, const Dataset& data, Progress& progress) {
  const Span span(&timeline_, "step", fmt::format("step {}", progress.step + 1));
  const Range windows = windows_of_next_step(options, progress);
  std::optional<std::vector<MicroBatch>> read = next_batch_.take(data, windows);
  const bool counted = read && !std::isnan(scored_ahead_);
  const std::vector<MicroBatch> micro_batches = read ? std::move(*read) : deal(data, windows, dealing());
  const int64_t scored_tokens =
      counted ? std::llround(scored_ahead_) : sum_over_data_ranks(count_scored(micro_batches));
  if (Progress next = skips_->advanced_to(progress.step + 1, progress); next.step < options.train.steps)
    next_batch_.start(data, windows_of_next_step(options, next), dealing());

  const Options::LossScale& rules = options.loss_scale;
  double& scale = progress.scaler.scale;
  if (!scales_loss(options)) progress.scaler = {};
  if (scales_loss(options)) scale = std::clamp(progress.step == 0 ? rules.init : scale, rules.min, rules.max);
  StepResult result;
  // After an overflow the same batch is tried again, so that a step sees the same data in every precision.
  for (int64_t overflows = 0;; ++overflows) {
    result = attempt(options, micro_batches, scored_tokens, progress);
    result.overflows = overflows;
    if (!scales_loss(options)) break;
    const bool again = result.skipped && scale > rules.min;
    progress.scaler.record(rules, result.skipped);
    if (!again) break;
  }

  ++progress.step;
  progress.windows_taken = windows.end;
  progress.updates += result.skipped ? 0 : 1;
  progress.bad_steps_in_a_row = result.skipped ? progress.bad_steps_in_a_row + 1 : 0;
  return result;
}

std::optional<Validation> Session::validate(const Dataset& data, int64_t most_windows,
                                            const std::function<bool()>& halts) {
  const std::vector<int64_t> counts = validation_windows(data, most_windows);
  std::vector<Score> scores;
  for (size_t i = 0; i < counts.size(); ++i) {
    if (i > 0 && halts && halts()) return {};
    const std::optional<Score> result = score(data.sources()[i].windows, counts[i], halts);
    if (!result) return {};
    scores.push_back(*result);
  }
  return sum_up(data, scores);
}

std::optional<Score> Session::score(const WindowSource& source, int64_t count,
                                    const std::function<bool()>& halts) {
  const int64_t round = kValidationMicroBatches * micro_batch_ * mesh_.shape().dp;
  const TotalsOnDevice totals(decoder_.device());
  int64_t scored = 0;
  for (int64_t first = 0; first < count; first += round) {
    if (first > 0 && halts && halts()) return {};
    const std::vector<MicroBatch> micro_batches = deal([&](int64_t place) { return source.window(place); },
                                                       {first, std::min(count, first + round)}, dealing());
    scored += count_scored(micro_batches);
    decoder_.evaluate({.loss = totals.loss()}, micro_batches);
  }
  totals.sum_over(mesh_.world());
  const double loss = totals.read().loss;
  scored = sum_over_data_ranks(scored);
  return Score{per_target(loss, scored), scored};
}

}  // namespace weft
