#include "plan/dry_run.hpp"

#include <utility>

#include "data/sampling/dataset.hpp"
#include "model/trace/counting_group.hpp"

namespace weft::plan {
namespace {

engine::Layout for_dry_run(engine::Layout layout) {
  layout.decoder.is_dry_run = true;
  layout.traces = false;
  return layout;
}

}  // namespace

DryRun::DryRun(const Workload& work, int rank)
    : work_(work),
      device_(work.device, work.layout.mesh, rank),
      trainer_({.device = device_,
                .rank = rank,
                .make_group = model::counting_groups(transfers_),
                .host = work.layout.store.offloads_from(work.device) ? &host_ : nullptr},
               work.model, for_dry_run(work.layout)) {}

// Of the sizes that `sample_batch` gives them. Every sequence is full, and one document or one pair.
std::vector<model::MicroBatch> DryRun::first_micro_batches(int64_t sequences, int64_t most) const {
  const int64_t count = micro_batches_of(work_.layout, sequences);
  const data::DpSampler sampler{trainer_.mesh().place().dp, work_.layout.mesh.dp, work_.layout.micro_batch,
                                work_.layout.store.exact};
  const std::vector<int32_t> ids(work_.layout.decoder.sample_tokens());
  std::vector<int32_t> starts{0};
  if (work_.layout.decoder.takes_pairs) starts.push_back(static_cast<int32_t>(work_.layout.decoder.seq_len));
  std::vector<model::MicroBatch> micro_batches(std::min(count, most));
  for (int64_t i = 0; i < std::ssize(micro_batches); ++i) {
    for (int32_t sample = 0; sample < sampler.samples(sequences, i).size(); ++sample)
      micro_batches[i].push_back({.sample = sample, .ids = ids, .targets = ids, .document_starts = starts});
  }
  return micro_batches;
}

void DryRun::step(int64_t micro_batches, model::ExpertChoice choice) {
  const engine::Layout& layout = work_.layout;
  const std::vector<model::MicroBatch> taken = first_micro_batches(work_.global_batch, micro_batches);
  std::array<double, kAxisKeys.size()> sent{};
  // Moves the logged transfers into the step's total. Those of a micro-batch count `repeats` times.
  const auto add_transfers = [&](double repeats) {
    for (const auto& call : std::exchange(transfers_, {})) {
      const auto* transfer = std::get_if<model::TracedTransfer>(&call);
      if (transfer == nullptr || transfer->role.axis == parallel::MeshAxis::all) continue;
      const parallel::Cargo cargo = transfer->role.cargo;
      const bool recurs =
          cargo == parallel::Cargo::activations ||
          (cargo == parallel::Cargo::buckets && layout.store.zero >= 2 && layout.mesh.pp == 1);
      sent.at(static_cast<size_t>(transfer->role.axis)) += transfer->sent_bytes * (recurs ? repeats : 1);
    }
    return 0.0;
  };
  const double repeats =
      static_cast<double>(micro_batches_of(layout, work_.global_batch)) / static_cast<double>(taken.size());
  device_.assume(choice);
  transfers_.clear();
  engine::TrainerState state;
  trainer_.step({.micro_batches = taken, .before_update = [&] { return add_transfers(repeats); }}, state);
  add_transfers(1);
  for (size_t i = 0; i < sent.size(); ++i) sent_in_step_.at(i) = static_cast<int64_t>(sent.at(i));
}

void DryRun::validate(int64_t micro_batches) {
  const int64_t round = engine::kValidationMicroBatches * work_.layout.micro_batch * work_.layout.mesh.dp;
  bool is_first = true;
  trainer_.evaluate([&](std::vector<model::MicroBatch>& next) {
    if (is_first) next = first_micro_batches(std::min(round, work_.validation_sequences), micro_batches);
    return std::exchange(is_first, false);
  });
}

}  // namespace weft::plan
