#include "plan/cluster.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "core/hopper_plan.hpp"
#include "job/gpu_table.hpp"

namespace weft::plan {
namespace {

constexpr int64_t kPresetMib = 1 << 20;

// Without Hopper's kernels, a card takes the share that was fitted on the A100, or on the H100 if its peak is
// as high.
TimeConstants constants_of(const job::GpuSheet& card, DType precision, std::string_view gemm) {
  if (card.architecture != hopper::kArchitecture || precision == DType::fp32)
    return gpu_time(card.architecture >= 90 && card.architecture < 120 ? 0.54 : 0.64);
  TimeConstants constants = hopper_time();
  if (gemm == "cublas") constants.activation_cost = 1;
  return constants;
}

double positive_number(const Json& value) {
  const double number = value.as_double();
  if (!(number >= 1e-12 && number <= 1e18)) refuse("{} is {}; it must be above 0", value.where(), number);
  return number;
}

// The sum of 1 / size over a kernel's "sizes". Files of weft 0.1 have them only among the numbers of the
// "shape", at the given places.
double inverse_sizes(const Json& row, Range places) {
  if (places.empty()) return 0;
  std::vector<double> sizes;
  for (const Json& size : row["sizes"].items()) sizes.push_back(positive_number(size));
  if (sizes.empty()) {
    std::string shape = row.get_string("shape");
    std::ranges::replace_if(shape, [](char letter) { return letter < '0' || letter > '9'; }, ' ');
    std::istringstream numbers(shape);
    for (int64_t i = 0, size = 0; numbers >> size && size > 0; ++i) {
      if (places.contains(i)) sizes.push_back(static_cast<double>(size));
    }
  }
  if (std::ssize(sizes) != places.size()) refuse("{} lacks the sizes that weft bench writes", row.where());
  return std::accumulate(sizes.begin(), sizes.end(), 0.0,
                         [](double sum, double size) { return sum + 1 / size; });
}

// For the kernels whose names start so: the sum of their `field`, over the sum of their times. Each is scaled
// up to the rate of a huge shape, from which the model scales down again.
double measured_rate(const Json& bench, std::string_view kernels, const char* field, double half_size = 0,
                     Range places = {}) {
  double amount = 0;
  double seconds = 0;
  for (const Json& row : bench.at("kernels").items()) {
    if (!row.get_string("kernel").starts_with(kernels)) continue;
    amount += positive_number(row.at(field)) * (1 + half_size * inverse_sizes(row, places));
    // By default, training takes weft's GEMM on the cards where it is the faster, and cuBLASLt's elsewhere.
    const double own = positive_number(row.at("seconds"));
    seconds += row.has("cublas_seconds") ? std::min(own, positive_number(row["cublas_seconds"])) : own;
  }
  if (seconds == 0) refuse("{} has no timing of {}; run weft bench --json again", bench.where(), kernels);
  return amount / seconds;
}

void adopt_collectives(Cluster& cluster, const Json& bench) {
  std::map<double, Json> by_size;
  for (const Json& row : bench["collectives"].items()) {
    if (row.get_string("call") == "all_reduce") by_size[positive_number(row.at("bus_bytes"))] = row;
  }
  if (by_size.empty()) return;
  const double ranks = std::max(2.0, positive_number(bench.at("ranks")));
  const bool crosses = ranks > cluster.ranks_per_node;
  const auto& [bytes, largest] = *by_size.rbegin();
  // A ring that leaves a node uses the adapters of all its ranks.
  const double rate = bytes / positive_number(largest.at("seconds")) / (crosses ? cluster.ranks_per_node : 1);
  Link& link = crosses ? cluster.network : cluster.in_node;
  link = {rate / cluster.constants.link_efficiency,
          positive_number(by_size.begin()->second.at("seconds")) / (2 * (ranks - 1))};
}

}  // namespace

std::vector<int> Cluster::nodes(int ranks) const {
  std::vector<int> result(ranks);
  for (int rank = 0; rank < ranks; ++rank) result[rank] = rank / ranks_per_node;
  return result;
}

std::vector<std::string> preset_names() {
  std::vector<std::string> names;
  for (const job::GpuSheet& card : job::gpu_sheets()) {
    if (names.empty() || names.back() != card.preset) names.emplace_back(card.preset);
  }
  names.emplace_back("cpu");
  return names;
}

std::string gpu_name_in(std::string_view description) {
  const std::string_view before = description.substr(0, description.rfind(", sm_"));
  return std::string(before.substr(before.find('(') + 1));
}

Cluster gpu_cluster(std::string_view preset, DType precision, std::string_view gemm) {
  const auto card = std::ranges::find(job::gpu_sheets(), preset, &job::GpuSheet::preset);
  WEFT_ASSERT(card != job::gpu_sheets().end());
  return {.name = std::string(preset),
          .device = {DeviceKind::cuda, card->architecture, card->multiprocessors},
          .ranks_per_node = card->node.gpus,
          .memory_bytes = card->memory_mib * kPresetMib,
          .flops = card->flops(precision),
          .memory_bytes_per_second = 1e9 * card->memory_gb_per_second,
          .in_node = {1e9 * card->node.link_gb_per_second, 2e-6},
          .network = {1e9 * card->node.network_gb_per_second, 6e-6},
          .constants = constants_of(*card, precision, gemm)};
}

Cluster cpu_cluster(int threads_per_rank, DType precision) {
  return {.name = "cpu",
          .flops = threads_per_rank * (precision == DType::bf16 ? 190e9 : 115e9),
          .memory_bytes_per_second = std::min(threads_per_rank * 20e9, 200e9),
          .in_node = {4e9, 20e-6},
          .network = {3e9, 30e-6},
          .constants = kCpuTime};
}

void adopt_measurements(Cluster& cluster, const Json& bench, Precision precision) {
  if (bench.get_bool("simulated", false))
    refuse("{} is from a simulated GPU, whose timings mean nothing; leave out --bench", bench.where());
  if (bench.get_string("precision") != name_of(precision)) {
    refuse("{0} is {1:.20}, but the run is in {2}; measure with weft bench --precision {2} --json",
           bench["precision"].where(), bench.get_string("precision"), name_of(precision));
  }
  TimeConstants& constants = cluster.constants;
  cluster.flops =
      measured_rate(bench, "linear", "flops", constants.gemm_half_size, {0, 3}) / constants.gemm_efficiency;
  constants.attention_efficiency =
      measured_rate(bench, "attention", "flops", constants.attention_half_length, {1, 2}) / cluster.flops;
  if (precision.fp8) {
    constants.fp8_speedup = measured_rate(bench, "FP8", "flops", constants.gemm_half_size, {0, 3}) /
                            (cluster.flops * constants.gemm_efficiency);
  }
  cluster.memory_bytes_per_second = measured_rate(bench, "AdamW", "bytes") / constants.memory_efficiency;
  adopt_collectives(cluster, bench);
}

void adopt_constants(Cluster& cluster, const Json& values) {
  struct Limits {
    double* place;
    double least, most;
  };
  TimeConstants& constants = cluster.constants;
  const std::map<std::string, Limits> table{
      {"product_efficiency", {&constants.gemm_efficiency, 1e-3, 1}},
      {"product_half_size", {&constants.gemm_half_size, 0, 1e6}},
      {"attention_efficiency", {&constants.attention_efficiency, 1e-3, 1}},
      {"attention_half_length", {&constants.attention_half_length, 0, 1e6}},
      {"memory_efficiency", {&constants.memory_efficiency, 1e-3, 1}},
      {"link_efficiency", {&constants.link_efficiency, 1e-3, 1}},
      {"overlap", {&constants.overlap, 0, 1}},
      {"lockstep_loss", {&constants.lockstep_loss, 0, 1}},
      {"activation_cost", {&constants.activation_cost, 0, 10}},
      {"fp8_speedup", {&constants.fp8_speedup, 1e-3, 10}},
      {"launch_seconds", {&constants.launch_seconds, 0, 1}}};
  std::vector<std::string> names;
  names.reserve(table.size());
  for (const auto& [name, limits] : table) names.push_back(name);
  for (const std::string& name : values.keys()) {
    if (!table.contains(name))
      refuse("{}: unknown constant {:.80}; use {}", values.where(), name, list_choices(names));
    const auto [place, least, most] = table.at(name);
    *place = values.get_double(name);
    if (!(*place >= least && *place <= most))
      refuse("{} is {}; it must be from {} to {}", values[name].where(), *place, least, most);
  }
}

}  // namespace weft::plan
