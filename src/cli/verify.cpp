// weft verify
#include "tools/verify/verify.hpp"

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/command.hpp"
#include "job/memory_room.hpp"
#include "options/run_file.hpp"
#include "tools/verify/verify_size.hpp"

namespace weft::cli {
namespace {

constexpr double kMostGib = 1 << 30;

// Collective. Local ranks share the host's memory, and some may share a GPU.
int64_t memory_of_this_rank(Runtime& runtime) {
  if (runtime.gpu() == nullptr) return job::host_memory_bytes() / runtime.job().rank_info().local_size;
  const GpuInfo& gpu = runtime.gpu()->info();
  return gpu.memory_bytes / std::ranges::count(runtime.job().all_gather(gpu.uuid), gpu.uuid);
}

int run_verify(const Arguments& arguments, Runtime& runtime) {
  tools::VerifyOptions request;
  request.steps = arguments.count("steps", request.steps);
  if (request.steps == 0) refuse("--steps is 0, which would compare nothing; give at least 1");
  const double gib = std::min(arguments.number("memory-gib", 0), kMostGib);
  options::Options options = options::read_run_file(arguments.operands[0], arguments.overrides);
  const engine::Machine machine = runtime.open_machine(run::machine_request(options.train));
  request.memory_bytes =
      arguments.has("memory-gib") ? static_cast<int64_t>(gib * (1 << 30)) : memory_of_this_rank(runtime);

  const tools::Verdict verdict = tools::verify(options, request, machine);
  // A launcher ends the job when any rank fails, so only the one that prints does.
  if (!runtime.job().leads()) return 0;
  fmt::print("{}", tools::format_verdict(verdict));
  if (verdict.problem.empty()) return 0;
  std::fflush(stdout);
  log_line("weft: " + verdict.problem);
  return 1;
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .summary = "Run a few steps on this layout and on one rank, and compare the loss and every gradient.",
      .operands = {"RUN.toml"},
      .flags = {{"steps", "N", "the steps to compare (default 3)"},
                {"memory-gib", "GIB",
                 "rank 0's memory, which the model is cut to fit (default: its device's)"}},
      .takes_overrides = true,
      .collective = true,
      .run = run_verify};
}

}  // namespace weft::cli
