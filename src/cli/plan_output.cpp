// Plans as JSON, and for people.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/strings.hpp"
#include "cli/plan.hpp"
#include "plan/choices.hpp"
#include "plan/disk_estimate.hpp"

namespace weft::cli {
namespace {

double in_mib(int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

// "products" is a released key of the JSON, and stays there.
const char* label_of(plan::Spent part) {
  return part == plan::Spent::gemm ? "GEMMs" : plan::kSpentNames.at(static_cast<size_t>(part));
}

double seconds_to_finish(const Outline& outline, const plan::Plan& plan) {
  return static_cast<double>(outline.steps) * plan.time.seconds.total();
}

std::string format_long_duration(double seconds) {
  constexpr double kYear = 365.25 * 24 * 3600;
  return seconds < 10 * kYear ? format_duration(seconds) : fmt::format("{:.3g} years", seconds / kYear);
}

std::string format_rate(double rate) {
  return rate < 100 ? fmt::format("{:.3g}", rate) : format_count(std::llround(rate));
}

std::vector<std::string> table_row(const Outline& outline, const plan::Plan& plan) {
  const parallel::MeshShape& mesh = plan.layout.mesh;
  const options::Options::Parallel& parallel = plan.options.parallel;
  const auto size = [](int64_t value) { return std::to_string(value); };
  const std::string tp_mode = parallel.tp_plan == "megatron" ? parallel.tp_mode : parallel.tp_plan + " plan";
  const std::string chunks = parallel.chunks > 1 ? fmt::format(" x{}", parallel.chunks) : "";
  return {size(mesh.dp),
          size(mesh.tp),
          mesh.ulysses > 1 ? fmt::format("{} (ulysses {})", mesh.cp, mesh.ulysses) : size(mesh.cp),
          size(mesh.pp),
          size(mesh.ep),
          mesh.zero_size < mesh.replicas() ? fmt::format("{} over {}", parallel.zero, mesh.zero_size)
                                           : size(parallel.zero),
          mesh.tp > 1 ? tp_mode : "-",
          mesh.pp > 1 ? parallel.schedule + chunks : "-",
          size(plan.layout.micro_batch),
          plan.options.train.recompute,
          format_bytes(plan.memory.peak_bytes),
          fmt::format("{:.1f}%", 100 * plan.time.bubble),
          format_rate(plan.tokens_per_second()),
          outline.steps > 0 ? format_long_duration(seconds_to_finish(outline, plan)) : "unknown"};
}

std::string memory_lines(const plan::PlanRequest& request, const plan::Plan& plan) {
  const plan::MemoryEstimate& memory = plan.memory;
  std::vector<std::string> parts;
  parts.reserve(kPurposes);
  for (size_t i = 0; i < kPurposes; ++i) {
    parts.push_back(fmt::format("{} {}", plan::purpose_key(static_cast<Purpose>(i)),
                                format_bytes(memory.by_purpose.at(i))));
  }
  std::string text =
      fmt::format("  memory   {} on rank {}, the fullest, beside {} for {}:\n           {}, gaps {}\n",
                  format_bytes(memory.peak_bytes), memory.rank, format_bytes(plan.reserve_bytes),
                  request.cluster.is_cpu() ? "the program and MPI" : "the CUDA context, NCCL and cuBLAS",
                  fmt::join(parts, ", "), format_bytes(memory.peak_bytes - memory.used_bytes()));
  if (memory.host_bytes > 0)
    text +=
        fmt::format("  host     {} for that rank's offloaded optimizer\n", format_bytes(memory.host_bytes));
  if (request.model.moe() != nullptr) {
    const model::MoESpec& experts = *request.model.moe();
    const double skew =
        std::min<double>(plan.layout.mesh.ep, static_cast<double>(experts.count) / experts.top_k);
    text += fmt::format(
        "  experts  all this assumes even routing. In the worst case all tokens choose the same experts:\n"
        "           that takes {}, which also fits{}\n",
        format_bytes(memory.worst_case_bytes),
        skew > 1 ? fmt::format(", and gives one rank {:.3g} times the experts' work", skew) : "");
  }
  return text;
}

std::string time_lines(const Outline& outline, const plan::Plan& plan) {
  std::vector<std::string> sent;
  for (size_t i = 0; i < plan::kAxisKeys.size(); ++i) {
    if (const int64_t bytes = plan.memory.sent_bytes.at(i); bytes > 0)
      sent.push_back(fmt::format("{} {}", plan::kAxisKeys.at(i), format_bytes(bytes)));
  }
  const plan::Seconds& seconds = plan.time.seconds;
  std::vector<std::string> shares;
  for (size_t i = 0; i < plan::kSpentNames.size(); ++i) {
    if (seconds.parts.at(i) > 0)
      shares.push_back(fmt::format("{} {:.1f}%", label_of(static_cast<plan::Spent>(i)),
                                   100 * seconds.parts.at(i) / seconds.total()));
  }
  const engine::Layout& layout = plan.layout;
  const int64_t batch = plan.options.train.global_batch;
  std::string text = fmt::format(
      "  traffic  {}\n  bubble   {:.1f}% of the useful time; micro-batches in a step: {}\n"
      "  step     {:.3g} s: {}\n  speed    {} tokens/s, {:.0f}% MFU\n",
      sent.empty() ? "none" : fmt::format("sent by that rank in a step: {}", fmt::join(sent, ", ")),
      100 * plan.time.bubble, plan::micro_batches_of(layout, batch), seconds.total(), fmt::join(shares, ", "),
      format_rate(plan.tokens_per_second()), 100 * plan.mfu);
  if (batch < layout.mesh.dp) {
    text += fmt::format(
        "  idle     {} of the {} data ranks would get no sequence; a larger train.global_batch would use "
        "all\n",
        layout.mesh.dp - batch, layout.mesh.dp);
  }
  if (outline.steps > 0) {
    text +=
        fmt::format("  finish   {} for {}, without saves and validations\n",
                    format_long_duration(seconds_to_finish(outline, plan)), count_of(outline.steps, "step"));
  }
  return text;
}

std::string disk_line(const Outline& outline, const plan::Plan& plan) {
  const plan::DiskEstimate disk = plan::estimate_disk(outline.request.traces, plan, outline.steps);
  if (disk.checkpoints == 0) return "  disk     none for checkpoints, since checkpoint.enabled is false\n";
  return fmt::format(
      "  disk     {} for each checkpoint{}; up to {} for {} at a time\n", format_bytes(disk.checkpoint_bytes),
      disk.frozen_bytes > 0 ? fmt::format(", and {} of frozen weights once", format_bytes(disk.frozen_bytes))
                            : "",
      format_bytes(static_cast<int64_t>(std::min(disk.bytes(), 1e18))), format_count(disk.checkpoints));
}

}  // namespace

Json plan_as_json(const Outline& outline, const plan::Plan& plan) {
  Json by_purpose = Json::object();
  for (size_t i = 0; i < kPurposes; ++i)
    by_purpose.set(plan::purpose_key(static_cast<Purpose>(i)), in_mib(plan.memory.by_purpose.at(i)));
  Json seconds = Json::object();
  for (size_t i = 0; i < plan::kSpentNames.size(); ++i)
    seconds.set(plan::kSpentNames.at(i), plan.time.seconds.parts.at(i));
  Json sent = Json::object();
  for (size_t i = 0; i < plan::kAxisKeys.size(); ++i)
    sent.set(plan::kAxisKeys.at(i), plan.memory.sent_bytes.at(i));
  const plan::DiskEstimate disk = plan::estimate_disk(outline.request.traces, plan, outline.steps);
  Json entry = Json::object();
  entry.set("format_version", 1)
      .set("settings", plan::plan_settings(plan, outline.request.options))
      .set("parameters", outline.parameters)
      .set("peak_memory_mib", in_mib(plan.memory.peak_bytes))
      .set("worst_case_memory_mib", in_mib(plan.memory.worst_case_bytes))
      .set("reserve_mib", in_mib(plan.reserve_bytes))
      .set("host_memory_mib", in_mib(plan.memory.host_bytes))
      .set("fullest_rank", plan.memory.rank)
      .set("memory_mib", by_purpose)
      .set("bubble", plan.time.bubble)
      .set("sent_bytes", sent)
      .set("tokens_per_s", plan.tokens_per_second())
      .set("step_seconds", plan.time.seconds.total())
      .set("seconds", seconds)
      .set("seconds_to_finish", outline.steps > 0 ? Json(seconds_to_finish(outline, plan)) : Json())
      .set("checkpoint_mib", in_mib(disk.checkpoint_bytes))
      .set("disk_mib", disk.bytes() / (1 << 20))
      .set("sbatch", sbatch_line(outline, plan));
  if (outline.request.model.experts() > 0) entry.set("assumed_routing", "even");
  return entry;
}

std::string plans_as_text(const Outline& outline, const std::vector<plan::Plan>& plans) {
  const plan::PlanRequest& request = outline.request;
  const plan::Cluster& cluster = request.cluster;
  std::vector<std::vector<std::string>> rows{{"dp", "tp", "sp", "pp", "ep", "zero", "tp_mode", "schedule",
                                              "micro_batch", "recompute", "memory", "bubble", "tokens/s",
                                              "finish"}};
  for (const plan::Plan& plan : plans) rows.push_back(table_row(outline, plan));
  const plan::Plan& best = plans.front();
  std::string text = fmt::format(
      "{}, {}, {} x {} tokens a step in {}, on {} x {} with {} each, {} to a node.\n"
      "The model has {} parameters. Every figure is a prediction.\n\n{}\nPredictions for the first:\n{}{}\n",
      request.model.family, count_of(request.model.layers(), "layer"), request.options.train.global_batch,
      request.options.data.seq_len, request.options.train.precision, format_count(request.ranks),
      cluster.name, format_bytes(cluster.memory_bytes), cluster.ranks_per_node,
      format_count(outline.parameters), format_columns(rows), memory_lines(request, best),
      time_lines(outline, best) + disk_line(outline, best));
  if (plan::is_held(request.options, "monitor.webhook"))
    text += "Add your --monitor.webhook, which is not shown, to:\n";
  if (cluster.is_cpu() && request.ranks <= cluster.ranks_per_node) text += mpiexec_line(outline, best) + "\n";
  return text + sbatch_line(outline, best) + "\n";
}

}  // namespace weft::cli
