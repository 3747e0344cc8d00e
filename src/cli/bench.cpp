// weft bench: prints the measurements as Markdown tables or as JSON.
#include "tools/bench/bench.hpp"

#include <fmt/core.h>

#include "base/json.hpp"
#include "base/strings.hpp"
#include "cli/command.hpp"

namespace weft::cli {
namespace {

struct Results : tools::BenchResults {
  std::string device, precision, transport;
  int ranks = 1;
};

using Cells = std::vector<std::string>;

void print_table(const std::vector<Cells>& rows) {
  if (rows.size() > 1) fmt::print("\n{}", format_columns(rows, /*markdown=*/true));
}

std::string giga(double rate) { return fmt::format("{:.{}f}", rate / 1e9, rate < 1e10 ? 3 : 0); }
std::string microseconds(double seconds) { return fmt::format("{:.1f}", seconds * 1e6); }
std::string share(double rate, double peak) {
  return peak > 0 ? fmt::format("{:.0f}%", 100 * rate / peak) : "unknown";
}

void print_kernels(const Results& results) {
  const bool has_cublas = results.kernels.front().cublas_seconds > 0;
  std::vector<Cells> arithmetic{{"Kernel", "Shape", "Microseconds", "GFLOP/s", "Of peak"}};
  std::vector<Cells> memory{{"Kernel", "Shape", "Microseconds", "GB/s", "Of peak"}};
  if (has_cublas) arithmetic[0].insert(arithmetic[0].end(), {"cuBLAS GFLOP/s", "weft's speed"});
  for (const tools::KernelTiming& timing : results.kernels) {
    const bool computes = timing.flops > 0;
    const double rate = (computes ? timing.flops : timing.bytes) / timing.seconds;
    Cells row{timing.kernel, timing.shape, microseconds(timing.seconds), giga(rate),
              share(rate, computes ? results.peak.flops : results.peak.bytes)};
    if (timing.cublas_seconds > 0) {
      row.push_back(giga(timing.flops / timing.cublas_seconds));
      row.push_back(fmt::format("{:.2f}x", timing.cublas_seconds / timing.seconds));
    }
    std::vector<Cells>& table = computes ? arithmetic : memory;
    row.resize(table.front().size());
    table.push_back(row);
  }
  print_table(arithmetic);
  print_table(memory);
}

void print_text(const Results& results) {
  const auto known = [](double rate) { return rate > 0 ? giga(rate) : "unknown"; };
  fmt::print("{}, {}\nPeak GFLOP/s: {}; GB/s: {} ({})\n", results.device, results.precision,
             known(results.peak.flops), known(results.peak.bytes), results.peak.source);
  if (results.simulated) fmt::print("This GPU is simulated: the timings below mean nothing.\n");
  print_kernels(results);

  if (results.collectives.empty()) {
    fmt::print("\nCollectives need several ranks: mpiexec -n 2 weft bench\n");
    return;
  }
  fmt::print("\n{} over {}\n", count_of(results.ranks, "rank"), results.transport);
  std::vector<Cells> rows{{"Collective", "Size", "Microseconds", "Bus GB/s"}};
  for (const tools::CollectiveTiming& timing : results.collectives) {
    rows.push_back({timing.call, format_bytes(timing.bytes), microseconds(timing.seconds),
                    giga(timing.bus_bytes / timing.seconds)});
  }
  print_table(rows);
}

Json to_json(const Results& results) {
  const auto or_null = [](double value) { return value > 0 ? Json(value) : Json(); };
  Json kernels = Json::array();
  for (const tools::KernelTiming& timing : results.kernels) {
    Json sizes = Json::array();
    for (const int64_t size : timing.sizes) sizes.push(size);
    kernels.push(Json::object()
                     .set("kernel", timing.kernel)
                     .set("shape", timing.shape)
                     .set("sizes", sizes)
                     .set("flops", or_null(timing.flops))
                     .set("bytes", or_null(timing.bytes))
                     .set("seconds", timing.seconds)
                     .set("cublas_seconds", or_null(timing.cublas_seconds)));
  }
  Json collectives = Json::array();
  for (const tools::CollectiveTiming& timing : results.collectives) {
    collectives.push(Json::object()
                         .set("call", timing.call)
                         .set("bytes", timing.bytes)
                         .set("bus_bytes", timing.bus_bytes)
                         .set("seconds", timing.seconds));
  }
  return Json::object()
      .set("device", results.device)
      .set("precision", results.precision)
      .set("simulated", results.simulated)
      .set("peak_flops_per_s", or_null(results.peak.flops))
      .set("peak_bytes_per_s", or_null(results.peak.bytes))
      .set("peak_source", results.peak.source)
      .set("kernels", kernels)
      .set("gemm_table_rows", Json::array())  // Always empty; scripts may still look for it.
      .set("ranks", results.ranks)
      .set("transport", results.transport)
      .set("collectives", collectives);
}

int run_bench(const Arguments& arguments, Runtime& runtime) {
  const engine::Machine machine = runtime.open_machine(request_from_flags(arguments));
  const Results results{
      tools::bench(machine, runtime.gpu(), machine.threads, machine.precision, arguments.has("small")),
      machine.device.description(), std::string(name_of(machine.precision)), runtime.transport(),
      machine.job.size()};
  if (!machine.job.leads()) return 0;
  if (arguments.has("json")) {
    fmt::print("{}\n", to_json(results).dump());
  } else {
    print_text(results);
  }
  return 0;
}

}  // namespace

Command bench_command() {
  return {
      .name = "bench",
      .summary = "Time the kernels against the hardware's peak, and under mpiexec the collectives.",
      .examples = {"mpiexec -n 8 weft bench --precision bf16", "mpiexec -n 2 weft bench --json > bench.json"},
      .flags = {{"device", "D", "auto (the default), cpu or cuda"},
                {"precision", "P", "fp32, bf16, fp16 or fp8; by default what training would use"},
                {"small", "", "tiny shapes, which only show that everything runs"},
                {"json", "", "print one JSON object"}},
      .collective = true,
      .run = run_bench};
}

}  // namespace weft::cli
