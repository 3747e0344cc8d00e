#include "run/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "engine/state_transfer.hpp"
#include "job/watchdog.hpp"
#include "model/linear/weight.hpp"

namespace weft::run {
namespace {

engine::RankResources resources_of(const engine::Machine& machine, const SessionStart& start) {
  machine.job.watchdog().end_start_up();
  return {.device = machine.device,
          .rank = machine.job.rank(),
          .make_group = [make = machine.make_group](int color, int key, int /*size*/,
                                                    const GroupUse& use) { return make(color, key, use); },
          .on_connected = start.check_memory};
}

}  // namespace

Session::Session(const engine::Machine& machine, const engine::Layout& layout, const hf::ModelSource& model,
                 const engine::TrainerConfig& config, const SessionStart& start)
    : job_(machine.job),
      trainer_(resources_of(machine, start), model.config(), layout, config),
      skips_(start.skip, config.global_batch) {
  if (const std::string note = model::describe_unfit_for_fp8(decoder().store());
      !note.empty() && job_.leads())
    log_line("note: " + note);
  if (const io::TensorSource* weights = model.weights()) {
    load(model, *weights, start);
  } else {
    trainer_.draw_weights();
  }
}

void Session::load(const hf::ModelSource& model, const io::TensorSource& weights, const SessionStart& start) {
  std::vector<std::string> unused;
  std::string damage;
  try {
    const hf::ImportedTensors imported =
        hf::import_tensors(weights, model.path(), model.config_file.architecture.tensors,
                           engine::tensor_list(decoder().store()), job_.leads());
    unused = imported.unused;
    trainer_.model_state().read_weights(*imported.parameters, model.path());
    if (start.loads_moments) trainer_.model_state().read_optimizer(*model.checkpoint());
  } catch (const io::DamagedCheckpoint& error) {
    damage = error.what();
  }
  damage = job_.first_message(damage);
  damaged_ = !damage.empty();
  if (damaged_ && start.reports_damage) return;
  if (damaged_) throw io::DamagedCheckpoint(damage);
  if (model.checkpoint() != nullptr) model.checkpoint()->close_shards();
  trainer_.model_state().share_what_was_read(start.loads_moments);
  if (!model.tokenizer_warning().empty() && job_.leads()) log_line("warning: " + model.tokenizer_warning());
  if (!unused.empty() && job_.leads()) {
    log_line(fmt::format("warning: the model does not use these tensors of {}: {}", model.path().string(),
                         fmt::join(unused, ", ")));
  }
}

data::DpSampler Session::sampler() const {
  return {trainer_.mesh().place().dp, trainer_.mesh().shape().dp, trainer_.layout().micro_batch};
}

int64_t Session::own_term(int64_t tokens) const {
  const parallel::MeshPlace& place = trainer_.mesh().place();
  return place.tp == 0 && place.cp == 0 && place.pp == 0 ? tokens : 0;
}

Range Session::sequences_of_next_step(Progress& progress) const {
  skips_.pass_over(progress);
  return Range{0, trainer_.config().global_batch}.shifted(progress.sequences_taken);
}

void Session::read_first_batch(const data::Dataset& data, Progress progress) {
  next_batch_.start(data, sequences_of_next_step(progress), sampler());
  next_batch_.loss_tokens();
}

engine::StepResult Session::step(const data::Dataset& data, Progress& progress) {
  const Span span(&trainer_.timeline(), "step", fmt::format("step {}", progress.step + 1));
  const Range sequences = sequences_of_next_step(progress);
  std::optional<std::vector<model::MicroBatch>> read = next_batch_.take(data, sequences);
  const bool counted = read && !std::isnan(loss_tokens_ahead_);
  const std::vector<model::MicroBatch> micro_batches =
      read ? std::move(*read) : data::sample_batch(data, sequences, sampler());
  const int64_t loss_tokens =
      counted ? std::llround(loss_tokens_ahead_) : job_.sum(own_term(data::count_loss_tokens(micro_batches)));
  if (Progress next = skips_.advanced_to(progress.step + 1, progress); next.step < trainer_.config().steps)
    next_batch_.start(data, sequences_of_next_step(next), sampler());
  const auto count_ahead = [&]() -> double {
    const std::optional<int64_t> tokens = next_batch_.loss_tokens();
    return tokens ? static_cast<double>(own_term(*tokens)) : NAN;
  };

  engine::StepResult result = trainer_.step({micro_batches, loss_tokens, count_ahead}, progress);
  loss_tokens_ahead_ = result.sums.at("ahead")[0];
  progress.sequences_taken = sequences.end;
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
  const int64_t round = engine::kValidationMicroBatches * sampler().micro_batch * trainer_.mesh().shape().dp;
  int64_t first = 0, tokens = 0;
  const double loss = trainer_.evaluate([&](std::vector<model::MicroBatch>& micro_batches) {
    if (first >= count || (first > 0 && halts && halts())) return false;
    micro_batches = data::sample_batch([&](int64_t place) { return source.sequence(place); },
                                       {first, std::min(count, first + round)}, sampler());
    tokens += data::count_loss_tokens(micro_batches);
    first += round;
    return true;
  });
  if (first < count) return {};
  tokens = job_.sum(own_term(tokens));
  return Score{.loss = tokens > 0 ? loss / static_cast<double>(tokens) : 0, .tokens = tokens};
}

}  // namespace weft::run
