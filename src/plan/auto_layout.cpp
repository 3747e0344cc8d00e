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
                    "NVLink. For a layout from measured rates, use weft bench --json and weft plan --bench",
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
  std::array<int64_t, 3> least{memory, rank_info.local_size, options.train.threads};
  for (const auto& other : machine.job.all_gather_values(least))
    std::ranges::transform(least, other, least.begin(), std::ranges::min);
  const auto [memory_bytes, ranks_per_node, threads] = least;
  const DType precision = options::parse_precision(options.train.precision).compute_type;
  Cluster cluster = on_gpu ? gpu_cluster(preset_at_hand(machine), precision, options.train.gemm)
                           : cpu_cluster(static_cast<int>(threads), precision);
  cluster.device = machine.device.model();
  cluster.memory_bytes = memory_bytes;
  cluster.ranks_per_node = static_cast<int>(ranks_per_node);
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
  model::LayerTraces traces(model);
  const Plan plan = find_plans({options, model, traces, cluster, ranks, trains}, 1).front();
  // The real nodes decide the inner ring, since they may differ in size.
  Json settings = plan_settings(plan, with_choices_open(options));
  if (!is_held(options, "parallel.inner_ring")) settings.erase("parallel.inner_ring");
  log_line(fmt::format("auto    {}", fmt::join(as_overrides(settings), " ")));
  return settings;
}

}  // namespace

options::Options choose_settings(options::Options options, const model::DecoderConfig& model,
                                 const engine::Machine& machine, bool trains) {
  job::Job& job = machine.job;
  options.train.device = machine.device.model().kind == DeviceKind::cuda ? "cuda" : "cpu";
  if (options.train.precision.empty()) options.train.precision = name_of(machine.precision);
  if (options.train.threads == 0) options.train.threads = machine.threads;
  if (options.parallel.automatic) {
    const Cluster cluster = cluster_at_hand(options, machine);
    // One rank decides, because processors may round the predictions differently.
    const std::string settings =
        job.broadcast(job.leads() ? best_settings(options, model, cluster, job.size(), trains).dump() : "");
    options = with_choices_open(std::move(options));
    options::apply_overrides(options, as_overrides(Json::parse(settings, "parallel.auto")));
  }
  if (job.leads()) options::warn_of_long_sequences(options.data.seq_len, model);
  return options;
}

}  // namespace weft::plan
