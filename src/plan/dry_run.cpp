#include "plan/dry_run.hpp"

#include "engine/state_transfer.hpp"

namespace weft::plan {
namespace {

model::DecoderOptions for_dry_run(model::DecoderOptions options) {
  options.is_dry_run = true;
  return options;
}

}  // namespace

int64_t micro_batches_of(const engine::Layout& layout, int64_t sequences) {
  return ceil_div(ceil_div(sequences, layout.mesh.dp), layout.micro_batch);
}

DryRun::DryRun(const Workload& work, int rank)
    : work_(work),
      device_(work.device, parallel::place_of(rank, work.layout.mesh).dp % work.layout.mesh.ep),
      mesh_(counting_groups(sent_), work.layout.mesh, rank),
      decoder_(device_, mesh_, work.model, for_dry_run(work.layout.decoder), work.layout.store),
      optimizer_(optim::make_optimizer(decoder_.store(), {})) {}

// Of the sizes that `deal` gives them. Every sequence is full, and one document.
std::vector<model::MicroBatch> DryRun::first_micro_batches(int64_t sequences, int64_t most) const {
  const int64_t count = micro_batches_of(work_.layout, sequences);
  const int64_t share = part_of(sequences, mesh_.shape().dp, mesh_.place().dp).size();
  const std::vector<int32_t> ids(work_.layout.decoder.seq_len);
  std::vector<model::MicroBatch> micro_batches(std::min(count, most));
  for (int64_t i = 0; i < std::ssize(micro_batches); ++i) {
    for (int32_t sample = 0; sample < part_of(share, count, i).size(); ++sample)
      micro_batches[i].push_back({.sample = sample, .ids = ids, .targets = ids});
  }
  return micro_batches;
}

bool DryRun::repeats_for_each_micro_batch(std::string_view group) const {
  if (group.ends_with("replicas")) return work_.layout.store.zero >= 2 && mesh_.shape().pp == 1;
  return !group.ends_with("shard groups") && group != "tied weight" && group != "shared heads";
}

// As `Session::attempt` does it.
void DryRun::step(int64_t micro_batches, ExpertChoice choice) {
  const std::vector<model::MicroBatch> taken = first_micro_batches(work_.global_batch, micro_batches);
  device_.assume(choice);
  for (auto& [group, bytes] : sent_) bytes = 0;
  model::NextTokenLoss objective;
  parallel::Metrics metrics(device_, {objective.metrics(), optim::Optimizer::metrics(), decoder_.metrics()});
  decoder_.train({.objective = &objective, .metrics = &metrics}, taken);

  const double scale = static_cast<double>(micro_batches_of(work_.layout, work_.global_batch)) /
                       static_cast<double>(taken.size());
  for (auto& [group, bytes] : sent_) {
    if (repeats_for_each_micro_batch(group)) bytes = static_cast<int64_t>(static_cast<double>(bytes) * scale);
  }
  optimizer_->step(mesh_.world(), metrics, {});
  sent_in_step_ = sent_;
}

void DryRun::validate(int64_t micro_batches) {
  const int64_t round = engine::kValidationMicroBatches * work_.layout.micro_batch * mesh_.shape().dp;
  model::NextTokenLoss objective;
  parallel::Metrics metrics(device_, {objective.metrics()});
  decoder_.evaluate({.objective = &objective, .metrics = &metrics},
                    first_micro_batches(std::min(round, work_.validation_sequences), micro_batches));
}

int64_t DryRun::saved_bytes() { return engine::ModelState{decoder_.store(), *optimizer_}.owned_bytes(); }

}  // namespace weft::plan
