#include "run/session.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.hpp"
#include "cpu/cpu_device.hpp"
#include "engine/state_transfer.hpp"
#include "job/watchdog.hpp"
#include "model/linear/weight.hpp"

namespace weft::run {
namespace {

engine::RankResources resources_of(const engine::Machine& machine, const SessionStart& start, Device* host) {
  machine.job.watchdog().end_start_up();
  return {.device = machine.device,
          .rank = machine.job.rank(),
          .make_group = [make = machine.make_group](int color, int key, int /*size*/,
                                                    const GroupUse& use) { return make(color, key, use); },
          .on_connected = start.check_memory,
          .host = host};
}

}  // namespace

Session::Session(const engine::Machine& machine, const engine::Layout& layout, const hf::ModelSource& model,
                 const engine::TrainerConfig& config, const SessionStart& start)
    : job_(machine.job),
      host_(layout.store.offloads_from(machine.device.model()) ? make_cpu_device(machine.threads) : nullptr),
      trainer_(resources_of(machine, start, host_.get()), model.config(), layout, config),
      skips_(start.skip, config.global_batch) {
  if (const std::string note = model::describe_unfit_for_fp8(decoder().store());
      !note.empty() && job_.leads())
    log_line("note: " + note);
  if (model.weights() != nullptr || model.config().tuning.freezes_any() || host_) {
    load(model, start);
  } else {
    trainer_.draw_weights();
  }
}

void Session::load(const hf::ModelSource& model, const SessionStart& start) {
  std::vector<std::string> unused;
  std::string damage;
  try {
    unused =
        starting_weights_.emplace(model, decoder().store(), trainer_.config().seed, job_.leads()).unused();
    trainer_.model_state().read_weights(*starting_weights_, model.path());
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
  if (!model.warning().empty() && job_.leads()) log_line("warning: " + model.warning());
  if (!unused.empty() && job_.leads()) {
    log_line(fmt::format("warning: the model does not use these tensors of {}: {}", model.path().string(),
                         fmt::join(unused, ", ")));
  }
}

data::DpSampler Session::sampler() const {
  return {trainer_.mesh().place().dp, trainer_.mesh().shape().dp, trainer_.layout().micro_batch,
          trainer_.layout().store.exact};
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

engine::MicroBatchSource Session::rounds_of(std::function<model::Sequence(int64_t)> sequence_of,
                                            int64_t count, int64_t& next,
                                            const std::function<bool()>& halts) const {
  return
      [=, this, &next, sequence_of = std::move(sequence_of)](std::vector<model::MicroBatch>& micro_batches) {
        const int64_t round =
            engine::kValidationMicroBatches * sampler().micro_batch * trainer_.mesh().shape().dp;
        if (next >= count || (next > 0 && halts && halts())) return false;
        micro_batches = data::sample_batch(sequence_of, {next, std::min(count, next + round)}, sampler());
        next += round;
        return true;
      };
}

std::optional<Score> Session::score(const data::SequenceSource& source, int64_t count,
                                    const std::function<bool()>& halts) {
  int64_t next = 0, tokens = 0;
  const engine::MicroBatchSource rounds =
      rounds_of([&](int64_t place) { return source.sequence(place); }, count, next, halts);
  std::map<std::string_view, double> sums =
      trainer_.evaluate([&](std::vector<model::MicroBatch>& micro_batches) {
        const bool has_more = rounds(micro_batches);
        tokens += data::count_loss_tokens(micro_batches);
        return has_more;
      });
  if (next < count) return {};
  Score score{.tokens = job_.sum(own_term(tokens)),
              .pairs = trainer_.layout().decoder.takes_pairs ? count : 0};
  const double weight = std::max(1.0, score.weight());
  score.loss = sums["loss"] / weight;
  score.reward_margin = sums["reward_margin"] / weight;
  score.reward_accuracy = sums["reward_accuracy"] / weight;
  return score;
}

bool Session::take_reference(const std::function<model::Sequence(int64_t)>& pair_of, int64_t count,
                             const std::function<bool()>& halts) {
  int64_t next = 0;
  const model::ReferenceScores own = trainer_.score_pairs(rounds_of(pair_of, count, next, halts));
  for (const std::string& bytes : job_.all_gather(own.bytes()))
    trainer_.reference().add_bytes(bytes, "a rank");
  return next >= count;
}

bool Session::prepare_reference(const data::Dataset& data, const io::CheckpointReader* checkpoint,
                                const std::function<bool()>& halts) {
  if (checkpoint != nullptr)
    trainer_.reference().add_bytes(checkpoint->document(kReferenceDocument), checkpoint->folder());
  for (const data::Dataset::Source& source : data.sources()) {
    const data::SequenceSource& pairs = source.sequences;
    if (checkpoint == nullptr) {
      if (job_.leads()) log_line("scoring the reference model on " + pairs.corpus().description());
      if (!take_reference([&](int64_t place) { return pairs.sequence(place); }, pairs.sequences(), halts))
        return false;
      continue;
    }
    const Range own = part_of(pairs.sequences(), job_.size(), job_.rank());
    int64_t unknown = 0;
    for (int64_t place = own.begin; place < own.end; ++place)
      unknown += trainer_.reference().has(pairs.sequence(place)) ? 0 : 1;
    if (unknown = job_.sum(unknown); unknown == 0) continue;
    refuse(
        "{}. DPO's reference was scored before step 1, and {} has none for {} of these; keep to the run's "
        "pairs, or start a new run",
        pairs.corpus().description(), checkpoint->folder().string(), unknown);
  }
  return true;
}

}  // namespace weft::run
