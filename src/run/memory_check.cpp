#include "run/memory_check.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "job/memory_room.hpp"
#include "options/key_advice.hpp"

namespace weft::run {
namespace {

// The bytes that one GPU, or one node, has and is asked for.
struct Demand {
  std::string asker;  // "rank 3 is"
  std::string place;  // "its GPU has"
  int64_t room = 0;
  int64_t last_resort = 0;  // Further room, at a price.
  int64_t peak = 0;
  int64_t least = 0;  // With less than this the run is sure to fail.
  int64_t worst_case = 0;
};

Demand demand_on_gpu(const plan::MemoryEstimate& estimate, const engine::Machine& machine) {
  return {.asker = fmt::format("rank {} is", machine.job.rank()),
          .place = "its GPU has",
          .room = machine.gpu_free_bytes(),
          .peak = estimate.peak_bytes,
          // A nearly full card does without the spare room in its last spans.
          .least = std::max(estimate.used_bytes(), estimate.peak_bytes - kGpuLargestSpareBytes),
          .worst_case = estimate.worst_case_bytes};
}

// Of a CPU's run, or of what a GPU's offloads.
Demand demand_on_node(const plan::MemoryEstimate& estimate, const engine::Machine& machine, bool on_gpu) {
  job::Job& job = machine.job;
  const auto on_node = [&](int64_t bytes) { return job.sum_over_node(on_gpu ? estimate.host_bytes : bytes); };
  const int64_t held = on_gpu ? 0 : job.sum_over_node(machine.device.allocator().held_bytes());
  const int ranks = job.rank_info().local_size;
  const int64_t room = job::memory_room_bytes();
  return {.asker = ranks == 1 ? fmt::format("rank {} is", job.rank())
                              : fmt::format("the {} ranks on {} are", ranks, job::host_name()),
          .place = "the node has",
          .room = room > 0 ? room + held : INT64_MAX / 2,  // Without /proc nothing is known.
          .last_resort = job::free_swap_bytes(),
          .peak = on_node(estimate.peak_bytes),
          // Pages between blocks may never be touched.
          .least = on_node(estimate.used_bytes()),
          .worst_case = on_node(estimate.worst_case_bytes)};
}

void check_demand(const Demand& demand, const std::string& advice, job::Job& job) {
  const auto shortfall = [&](int64_t bytes) {
    return fmt::format("{} predicted to need {}, and {} {} free", demand.asker, format_bytes(bytes),
                       demand.place, format_bytes(demand.room));
  };

  std::string refusal;
  std::string warning;
  if (demand.least > demand.room + demand.last_resort) {
    refusal = fmt::format("the run would run out of memory: {}. {}", shortfall(demand.peak), advice);
  } else if (demand.peak > demand.room) {
    warning = fmt::format("{}, so the run may {}run out of memory", shortfall(demand.peak),
                          demand.last_resort > 0 ? "swap or " : "");
  } else if (demand.worst_case > demand.room) {
    warning = "if the experts are chosen very unevenly, " + shortfall(demand.worst_case);
  }
  refusal = job.first_message(refusal);
  if (!refusal.empty()) refuse("{}", refusal);
  warning = job.first_message(warning);
  if (!warning.empty() && job.leads()) log_line("warning: " + warning);
}

}  // namespace

plan::MemoryEstimate estimate_memory(const RunSetup& setup, const engine::Machine& machine) {
  const options::Options::Train& train = setup.options.train;
  const std::vector<int64_t> validated =
      setup.validation_data ? validation_sequences(*setup.validation_data, train.eval_windows)
                            : std::vector<int64_t>{0};
  return plan::estimate_memory({setup.model.config(), setup.layout, train.global_batch,
                                machine.device.model(), train.steps, std::ranges::max(validated)},
                               machine.job.rank());
}

void check_memory(const plan::MemoryEstimate& estimate, const engine::Machine& machine) {
  job::Job& job = machine.job;
  const bool on_gpu = machine.device.model().kind == DeviceKind::cuda;
  check_demand(on_gpu ? demand_on_gpu(estimate, machine) : demand_on_node(estimate, machine, false),
               fmt::format("`weft plan` lists the layouts that fit. On rank {}:{}", job.rank(),
                           options::advice_on_memory(estimate.by_purpose)),
               job);
  if (job.sum(estimate.host_bytes) == 0) return;
  check_demand(
      demand_on_node(estimate, machine, true),
      "That is host memory, for optimizer.offload; ask for more, or share the state out with parallel.zero",
      job);
}

}  // namespace weft::run
