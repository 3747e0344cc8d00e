#include "plan/auto_layout.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/log.hpp"
#include "job/gpu_table.hpp"
#include "job/memory_room.hpp"
#include "options/run_file.hpp"
#include "plan/choices.hpp"
#include "plan/memory_reserve.hpp"
#include "plan/search.hpp"

namespace weft::plan {
namespace {

// A GPU's free memory varies a little between launches, which should not change the layout.
constexpr int64_t kFreeMemoryStep = int64_t{256} << 20;

std::string_view preset_at_hand(const engine::Machine& machine) {
  const std::string name = gpu_name_in(machine.device.description());
  if (const job::GpuSheet* sheet = job::find_gpu_sheet(name)) return sheet->preset;
  if (machine.job.leads()) {
    log_line(
        fmt::format("warning: weft has no data sheet for the {}, so parallel.auto times it as an {}, with no "
                    "NVLink. For a "
                    "layout from measured rates, use weft bench --json and weft plan --bench",
                    name, kUnknownGpuPreset));
  }
  return kUnknownGpuPreset;
}

// Collective. The smallest rank and the smallest node speak for all.
Cluster cluster_at_hand(const options::Options& options, const engine::Machine& machine) {
  const job::RankInfo& rank_info = machine.job.rank_info();
  const bool on_gpu = options.train.device == "cuda";
  const int64_t memory =
      on_gpu ? machine.gpu_free_bytes() / kFreeMemoryStep * kFreeMemoryStep + kCudaContextBytes
             : job::host_memory_bytes() / rank_info.local_size;
  const std::vector<double> negated =
      machine.job.maximum({-static_cast<double>(memory), -static_cast<double>(rank_info.local_size),
                           -static_cast<double>(std::max<int64_t>(1, options.train.threads))});
  const DType precision = options::parse_precision(options.train.precision);
  Cluster cluster = on_gpu ? gpu_cluster(preset_at_hand(machine), precision)
                           : cpu_cluster(static_cast<int>(-negated[2]), precision);
  cluster.device = machine.device.model();
  cluster.memory_bytes = static_cast<int64_t>(-negated[0]);
  cluster.ranks_per_node = static_cast<int>(-negated[1]);
  return cluster;
}

Json best_settings(options::Options options, const model::DecoderConfig& model, const Cluster& cluster,
                   int ranks, bool trains) {
  // An evaluation needs no batch.
  if (options.train.global_batch == 0) options.train.global_batch = ranks;
  if (const std::vector<std::string> keys = replaced_keys(options); !keys.empty()) {
    log_line(fmt::format("note: parallel.auto replaces the run file's {}; a key on the command line is held",
                         fmt::join(keys, ", ")));
  }
  const Plan plan = find_plans({options, model, cluster, ranks, trains}, 1).front();
  // The real nodes decide the inner ring, since they may differ in size.
  Json settings = plan_settings(plan, with_choices_open(options));
  if (!is_held(options, "parallel.inner_ring")) settings.erase("parallel.inner_ring");
  log_line(fmt::format("auto    {}", fmt::join(as_overrides(settings), " ")));
  return settings;
}

}  // namespace

engine::Layout choose_layout(options::Options& options, const model::DecoderConfig& model,
                             const engine::Machine& machine, bool trains) {
  job::Job& job = machine.job;
  if (options.parallel.automatic) {
    const Cluster cluster = cluster_at_hand(options, machine);
    // One rank decides, because processors may round the predictions differently.
    const std::string settings =
        job.broadcast(job.leads() ? best_settings(options, model, cluster, job.size(), trains).dump() : "");
    options = with_choices_open(std::move(options));
    options::apply_overrides(options, as_overrides(Json::parse(settings, "parallel.auto")));
  }
  engine::Layout layout = options::plan_layout(options, model, job.rank_info().nodes, machine.device.hints());
  layout.store.trains = trains;
  if (job.leads()) options::warn_of_long_sequences(options.data.seq_len, model);
  return layout;
}

}  // namespace weft::plan
