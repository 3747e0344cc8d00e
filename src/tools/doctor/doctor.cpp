#include "tools/doctor/doctor.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "cpu/cpu_device.hpp"
#include "io/checkpoint/hdf5_check.hpp"
#include "mpi/version.hpp"

namespace weft::tools {
namespace {

constexpr size_t kQuickCases = 4;

// "rank 2" or "ranks 0-3, 7", from ascending numbers.
std::string name_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

// Rank 0 prints what all ranks found. Every call is collective.
class Report {
 public:
  explicit Report(job::Job& job) : job_(job) {}

  // One line for each different answer.
  void fact(std::string_view subject, const std::string& own_answer) const {
    std::vector<std::pair<std::string, std::vector<int>>> answers;
    int rank = 0;
    for (const std::string& answer : job_.gather(own_answer)) {
      auto found = std::ranges::find(answers, answer, [](const auto& entry) { return entry.first; });
      if (found == answers.end()) found = answers.insert(found, {answer, {}});
      found->second.push_back(rank++);
    }
    for (const auto& [answer, ranks] : answers) {
      const std::string who = answers.size() > 1 ? name_ranks(ranks) + ": " : "";
      print(fmt::format("{:<11}{}{}", subject, who, answer));
    }
  }

  void check(const Check& check) {
    const std::vector<std::string> problems = job_.all_gather(check.run());
    std::vector<int> failing;
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (!problems[rank].empty()) failing.push_back(rank);
    }
    ++checks_;
    if (failing.empty()) return verdict("ok", check.name, check.scope);
    ++failures_;
    verdict("FAIL", check.name, fmt::format("{}: {}", name_ranks(failing), problems[failing.front()]));
  }

  void verdict(std::string_view word, std::string_view name, std::string_view detail) const {
    print(fmt::format("{:<6}{:<21} {}", word, name, detail));
  }

  // Returns the exit status.
  int conclude() const {
    print(failures_ == 0
              ? checks_ == 1 ? "\nThe check passed." : fmt::format("\nAll {} checks passed.", checks_)
              : fmt::format("\n{} of {} failed.", failures_, count_of(checks_, "check")));
    return failures_ == 0 ? 0 : 1;
  }

  // At once, so that a hang or a crash shows where it happened.
  void print(std::string_view line) const {
    if (!job_.leads()) return;
    fmt::print("{}\n", line);
    std::fflush(stdout);
  }

 private:
  job::Job& job_;
  int checks_ = 0;
  int failures_ = 0;
};

// What `ask` returns, or the message that it throws.
std::string answer_or_error(const std::function<std::string()>& ask, std::string_view error_prefix = "") {
  try {
    return ask();
  } catch (const std::exception& error) {
    return fmt::format("{}{}", error_prefix, error.what());
  }
}

std::string describe_cpu(const job::RankInfo& rank_info) {
  std::string name = "unnamed";
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (!line.starts_with("model name") || colon == std::string::npos) continue;
    name = line.substr(colon + 2);
    break;
  }
  return fmt::format("{}; {}; cores for each rank: {}", name, cpu_instruction_sets().front(),
                     rank_info.cores);
}

std::string describe_gpus(const GpuSurvey& survey) {
  if (survey.gpus.empty()) return "none: " + survey.problem;
  std::map<std::string, int> counts;
  for (const GpuInfo& gpu : survey.gpus) {
    ++counts[fmt::format("{} (sm_{}, {} multiprocessors, {})", gpu.name, gpu.architecture,
                         gpu.multiprocessors, format_bytes(gpu.memory_bytes))];
  }
  std::vector<std::string> gpus;
  gpus.reserve(counts.size());
  for (const auto& [kind, count] : counts)
    gpus.push_back(count > 1 ? fmt::format("{} x {}", count, kind) : kind);
  return fmt::to_string(fmt::join(gpus, "; "));
}

std::string run_cases(const Cases& cases, Device& device, Latitude latitude = {}) {
  std::string first_problem;
  int wrong = 0;
  for (const KernelCase& one : cases) {
    const std::string problem = one.run(device, latitude);
    if (!problem.empty() && wrong++ == 0) first_problem = fmt::format("{}: {}", one.name, problem);
  }
  return wrong == 0
             ? ""
             : fmt::format("{} of {}, first {}", wrong, count_of(std::ssize(cases), "case"), first_problem);
}

void check_kernels(Report& report, const std::vector<Cases>& kernels, Device& device, const Gpu* gpu) {
  for (const Cases& cases : kernels) {
    const std::string& kernel = cases.front().kernel;
    const std::string scope = count_of(std::ssize(cases), "case");
    // Without the pool, a memory checker sees where each tensor ends.
    const auto on_gpu = [&](Gemm gemm) {
      return answer_or_error([&] {
        return run_cases(cases, *make_gpu({.index = gpu->info().index, .gemm = gemm, .pools_memory = false}),
                         {.rounds_product = gemm == Gemm::cublas});
      });
    };
    if (gpu != nullptr && (kernel == "matmul" || kernel == "scaled_matmul")) {
      report.check({kernel + " by weft", scope, [&] { return on_gpu(Gemm::weft); }});
      report.check({kernel + " by cuBLAS", scope, [&] { return on_gpu(Gemm::cublas); }});
    } else {
      report.check(
          {kernel, scope, [&] { return gpu != nullptr ? on_gpu(Gemm::weft) : run_cases(cases, device); }});
    }
  }
}

// What a run tries at its start, in every precision.
std::string try_hopper(const Gpu& gpu) {
  return answer_or_error([&] {
    for (const Precision precision : {Precision{DType::bf16, true}, {DType::fp16}}) {
      const std::vector<KernelFault> faults = try_hopper_kernels({.index = gpu.info().index}, precision);
      if (!faults.empty()) return faults.front().problem;
    }
    return std::string();
  });
}

std::string try_hdf5() {
  return answer_or_error([] {
    const char* folder = std::getenv("TMPDIR");
    io::check_hdf5(folder != nullptr && *folder != '\0' ? folder : "/tmp");
    return std::string();
  });
}

}  // namespace

std::vector<Cases> choose_cases(const std::optional<std::string>& only_kernel, bool quick) {
  std::vector<Cases> kernels;
  std::vector<std::string> names;
  for (KernelCase& one : kernel_cases()) {
    if (names.empty() || names.back() != one.kernel) {
      names.push_back(one.kernel);
      kernels.emplace_back();
    }
    kernels.back().push_back(std::move(one));
  }
  if (only_kernel) {
    std::erase_if(kernels, [&](const Cases& cases) { return cases.front().kernel != *only_kernel; });
    if (kernels.empty()) refuse("--kernel is \"{}\"; use {}", *only_kernel, list_choices(names));
  }
  for (Cases& cases : kernels) {
    if (!quick || cases.size() <= kQuickCases) continue;
    Cases few;
    for (size_t i = 0; i < kQuickCases; ++i) few.push_back(cases[i * (cases.size() - 1) / (kQuickCases - 1)]);
    cases = std::move(few);
  }
  return kernels;
}

void describe_machine(job::Job& job, const std::string& version) {
  const Report report(job);
  const GpuSurvey survey = survey_gpus();
  report.fact("weft", version);
  report.fact("CPU", describe_cpu(job.rank_info()));
  report.fact("GPU", describe_gpus(survey));
  report.fact("CUDA", survey.versions.empty() ? "none" : survey.versions);
  report.fact("MPI", fmt::format("{}; ranks: {}", mpi_version(), job.size()));
  report.fact("NCCL", answer_or_error(nccl_version, "none: "));
  report.fact("HDF5", io::hdf5_version());
}

int check_machine(const engine::Machine& machine, const Gpu* gpu, const std::string& transport,
                  const std::vector<Cases>& kernels) {
  job::Job& job = machine.job;
  Report report(job);
  report.fact("Device", machine.device.description());
  if (job.size() > 1) report.fact("Transport", transport);
  report.print("");

  report.check({"HDF5", "a file written and read back", try_hdf5});
  if (gpu != nullptr && gpu->info().needs_self_test())
    report.check({"Hopper's kernels", "each against the older one", [&] { return try_hopper(*gpu); }});
  check_kernels(report, kernels, machine.device, gpu);
  if (job.size() == 1) {
    report.verdict("skip", "collectives", "they need several ranks: mpiexec -n 2 weft doctor");
  } else {
    const std::unique_ptr<Group> group = machine.make_group(0, job.rank(), {});
    for (const Check& check : collective_checks(machine.device, *group)) report.check(check);
  }
  return report.conclude();
}

}  // namespace weft::tools
