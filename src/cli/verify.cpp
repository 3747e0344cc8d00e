// weft verify
#include "tools/verify/verify.hpp"

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/command.hpp"
#include "job/memory_room.hpp"
#include "options/run_file.hpp"
#include "tools/verify/replay.hpp"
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

// A launcher ends the job when any rank fails, so only the one that prints does.
int print_verdict(const Runtime& runtime, const std::string& text, const std::string& problem) {
  if (!runtime.job().leads()) return 0;
  fmt::print("{}", text);
  if (problem.empty()) return 0;
  std::fflush(stdout);
  log_line("weft: " + problem);
  return 1;
}

int run_replay(const Arguments& arguments, Runtime& runtime, int64_t steps) {
  const std::filesystem::path folder = arguments.operands[0];
  if (!std::filesystem::exists(folder / "run.toml") || !std::filesystem::exists(folder / "metrics.jsonl"))
    refuse("{} is not a run folder; --replay takes the train.out of a run with train.exact", folder.string());
  if (arguments.has("memory-gib"))
    refuse("--memory-gib is given, but a replay never cuts the model; leave it out");
  tools::ReplayRequest request{.recorded = options::read_run_file(folder / "run.toml"), .most_steps = steps};
  if (!request.recorded.train.exact)
    refuse("{} was not trained with train.exact=true, so its bits depend on its layout", folder.string());
  if (arguments.has("from")) request.from = arguments.count("from", 0);
  request.recorded.train.out = std::filesystem::canonical(folder);
  request.options = tools::for_replay(request.recorded, runtime.job().size());
  options::apply_overrides(request.options, arguments.overrides);
  const auto [text, differs] =
      tools::replay(request, runtime.open_machine(run::machine_request(request.options.train)));
  return print_verdict(runtime, text + "\n", differs ? text : "");
}

int run_verify(const Arguments& arguments, Runtime& runtime) {
  tools::VerifyOptions request;
  request.steps = arguments.count("steps", arguments.has("replay") ? INT64_MAX : request.steps);
  if (request.steps == 0) refuse("--steps is 0, which would compare nothing; give at least 1");
  if (arguments.has("replay")) return run_replay(arguments, runtime, request.steps);
  if (arguments.has("from")) refuse("--from is given, but only --replay starts from a checkpoint");
  const double gib = std::min(arguments.number("memory-gib", 0), kMostGib);
  options::Options options = options::read_run_file(arguments.operands[0], arguments.overrides);
  const engine::Machine machine = runtime.open_machine(run::machine_request(options.train));
  request.memory_bytes =
      arguments.has("memory-gib") ? static_cast<int64_t>(gib * (1 << 30)) : memory_of_this_rank(runtime);

  const tools::Verdict verdict = tools::verify(options, request, machine);
  return print_verdict(runtime, tools::format_verdict(verdict), verdict.problem);
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .summary = "Run a few steps on this layout and on one rank, and compare the loss and every gradient.",
      .examples = {"mpiexec -n 8 weft verify run.toml --parallel.tp=2 --parallel.pp=2",
                   "weft verify --replay runs/run"},
      .operands = {"RUN.toml|RUN_DIR"},
      .flags = {{"steps", "N", "the steps to compare (default 3; with --replay, all)"},
                {"replay", "",
                 "repeat the steps of RUN_DIR, a run with train.exact, and name the first that differs"},
                {"from", "STEP", "with --replay: a checkpoint's step, or 0 (default: the oldest checkpoint)"},
                {"memory-gib", "GIB",
                 "rank 0's memory, which the model is cut to fit (default: its device's)"}},
      .takes_overrides = true,
      .collective = true,
      .run = run_verify};
}

}  // namespace weft::cli
