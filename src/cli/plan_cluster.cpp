// From the flags of `weft plan` to the hardware that it plans for.
#include <algorithm>
#include <cctype>

#include "base/log.hpp"
#include "base/strings.hpp"
#include "cli/plan.hpp"
#include "io/files.hpp"
#include "job/gpu_table.hpp"
#include "job/memory_room.hpp"

namespace weft::cli {
namespace {

struct Hardware {
  std::string preset;
  int64_t memory_bytes = 0;  // Zero for the preset's.
  std::optional<DeviceModel> device;
};

Hardware named_hardware(const std::string& flag) {
  std::string name = flag;
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const std::vector<std::string> names = plan::preset_names();
  if (std::ranges::count(names, name) == 0) {
    refuse("--gpu is \"{:.80}\"; use {}. For another card, take the nearest, with --memory-gib and --bench",
           flag, list_choices(names));
  }
  return {name};
}

Hardware assume(Hardware hardware, std::string_view reason) {
  log_line(fmt::format("note: planning for --gpu {}, {}", hardware.preset, reason));
  return hardware;
}

Hardware benchmarked_hardware(const Json& bench) {
  const std::string device = bench.get_string("device");
  if (device.starts_with("cpu")) return assume({"cpu"}, "the device of --bench");
  const std::string name = plan::gpu_name_in(device);
  if (const job::GpuSheet* sheet = job::find_gpu_sheet(name))
    return assume({std::string(sheet->preset)}, "the device of --bench");
  log_line(
      fmt::format("warning: weft has no data sheet for the {:.80}, so what --bench did not measure is as for "
                  "--gpu {}, with no NVLink; give --memory-gib, and --link-gbs if it ran on one rank",
                  name, plan::kUnknownGpuPreset));
  return {std::string(plan::kUnknownGpuPreset)};
}

Hardware installed_hardware(const GpuInfo& gpu) {
  const job::GpuSheet* sheet = job::find_gpu_sheet(gpu.name);
  Hardware hardware{std::string(sheet != nullptr ? sheet->preset : plan::kUnknownGpuPreset), gpu.memory_bytes,
                    DeviceModel{DeviceKind::cuda, gpu.architecture, gpu.multiprocessors}};
  if (sheet != nullptr) return assume(hardware, "with the memory of this machine's " + gpu.name);
  log_line(fmt::format(
      "warning: weft has no data sheet for this machine's {}, so it is timed as --gpu {}, with no NVLink; "
      "give --bench for measured rates",
      gpu.name, hardware.preset));
  return hardware;
}

Hardware assumed_hardware(const options::Options::Train& settings, const Json& bench, int ranks, int cores) {
  if (!bench.is_null()) return benchmarked_hardware(bench);
  if (settings.device == "cpu") return assume({"cpu"}, "since train.device is \"cpu\"");
  if (const std::vector<GpuInfo> gpus = survey_gpus().gpus; !gpus.empty()) return installed_hardware(gpus[0]);
  if (settings.device == "cuda") return assume({"h100"}, "since train.device is \"cuda\"");
  return ranks <= cores ? assume({"cpu"}, "since this machine has no GPU")
                        : assume({"h100"}, "since this machine has no GPU, and fewer cores than ranks");
}

// In `unit`s, and `fallback` without the flag.
double positive_flag(const Arguments& arguments, const std::string& flag, double unit, double fallback) {
  constexpr double kLeast = 1e-6;
  constexpr double kMost = 1e9;
  if (!arguments.has(flag)) return fallback;
  const double value = arguments.number(flag, 0);
  if (value < kLeast || value > kMost)
    refuse("--{} is {}; it must be from {} to {}", flag, value, kLeast, kMost);
  return value * unit;
}

plan::Cluster this_machine(const options::Options::Train& settings, int ranks_per_node, int cores) {
  const auto threads =
      static_cast<int>(settings.threads > 0 ? settings.threads : std::max(1, cores / ranks_per_node));
  plan::Cluster cluster =
      plan::cpu_cluster(threads, options::parse_precision(settings.precision).compute_type);
  cluster.memory_bytes = job::host_memory_bytes() / ranks_per_node;
  cluster.ranks_per_core = std::max(1.0, static_cast<double>(ranks_per_node) * threads / cores);
  cluster.ranks_per_node = ranks_per_node;
  return cluster;
}

}  // namespace

plan::Cluster describe_cluster(const Arguments& arguments, options::Options::Train& settings, int ranks,
                               int cores) {
  const Json bench = arguments.has("bench") ? io::read_json(arguments.flags.at("bench")) : Json();
  const Hardware hardware = arguments.has("gpu") ? named_hardware(arguments.flags.at("gpu"))
                                                 : assumed_hardware(settings, bench, ranks, cores);
  const bool is_cpu = hardware.preset == "cpu";
  if (settings.precision.empty()) settings.precision = is_cpu ? "fp32" : "bf16";
  const Precision precision = options::parse_precision(settings.precision);
  const int64_t node = arguments.count("ranks-per-node", ranks);
  if (node < 1 || node > plan::kMostPlannedRanks)
    refuse("--ranks-per-node is {}; it must be from 1 to {}", node, format_count(plan::kMostPlannedRanks));

  plan::Cluster cluster = is_cpu ? this_machine(settings, std::min(ranks, static_cast<int>(node)), cores)
                                 : plan::gpu_cluster(hardware.preset, precision.compute_type, settings.gemm);
  if (arguments.has("ranks-per-node")) cluster.ranks_per_node = static_cast<int>(node);
  if (hardware.memory_bytes > 0) cluster.memory_bytes = hardware.memory_bytes;
  if (hardware.device) cluster.device = *hardware.device;
  options::check_precision(precision, cluster.device, hardware.preset);
  options::note_emulated_fp8(precision, cluster.device, is_cpu ? "a CPU" : "the " + hardware.preset);
  if (arguments.has("constants"))
    plan::adopt_constants(cluster, Json::parse(arguments.flags.at("constants"), "--constants"));
  if (arguments.has("bench")) {
    if (bench.get_string("device").starts_with("cpu") != is_cpu) {
      refuse("{} is \"{:.80}\", but --gpu is {}; leave out one of --gpu and --bench", bench["device"].where(),
             bench.get_string("device"), hardware.preset);
    }
    plan::adopt_measurements(cluster, bench, precision);
  }
  cluster.memory_bytes = static_cast<int64_t>(
      positive_flag(arguments, "memory-gib", 1 << 30, static_cast<double>(cluster.memory_bytes)));
  for (const auto& [flag, link] :
       {std::pair{"link-gbs", &cluster.in_node}, {"network-gbs", &cluster.network}})
    link->bytes_per_second = positive_flag(arguments, flag, 1e9, link->bytes_per_second);
  return cluster;
}

}  // namespace weft::cli
