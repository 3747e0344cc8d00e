#include "mpi/launcher.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace weft::mpi {
namespace {

std::string contents(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

bool any_is_set(std::initializer_list<const char*> names) {
  return std::any_of(names.begin(), names.end(),
                     [](const char* name) { return std::getenv(name) != nullptr; });
}

int64_t number_in(const char* name, int64_t otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtoll(value, nullptr, 10) : otherwise;
}

// `word` is an argument of Open MPI 5's mpiexec, or one of its variables. Options are matched by their start.
bool chooses_binding(std::string_view word) {
  const std::string_view name = word.substr(0, word.find('='));
  const auto options = {"--bind-to", "--map-by", "--cpu-list", "--cpu-set", "--cpus-per-", "--rankfile"};
  const auto parameters = {"_binding_policy", "_mapping_policy", "_cpu_list"};
  return std::ranges::any_of(options, [&](const char* start) { return name.starts_with(start); }) ||
         std::ranges::any_of(parameters, [&](const char* end) { return name.ends_with(end); });
}

}  // namespace

bool launched() { return any_is_set({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PALS_RANKID"}); }

SlurmTask slurm_task() {
  // Steps from here on are the batch script and the shell of salloc.
  constexpr int64_t kFirstSpecialStep = 0xfffffff0;
  const int64_t step = number_in("SLURM_STEP_ID", any_is_set({"SLURM_STEP_NUM_TASKS"}) ? 0 : -1);
  // The ranks of mpiexec inherit the step of its daemons, and a command typed into srun --pty that of the
  // shell.
  if (step < 0 || step >= kFirstSpecialStep || any_is_set({"OMPI_COMM_WORLD_SIZE", "SLURM_PTY_PORT"}))
    return {};
  return {.index = static_cast<int>(number_in("SLURM_PROCID", 0)),
          .count = static_cast<int>(number_in("SLURM_STEP_NUM_TASKS", number_in("SLURM_NTASKS", 0)))};
}

Binding binding_seen() {
  if (!any_is_set({"OMPI_COMM_WORLD_RANK"})) return Binding::unknown;
  // Open MPI 4 passes its binding and mapping options on to the ranks under these names.
  if (any_is_set({"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                  "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile",
                  "OMPI_MCA_rmaps_rank_file_path"}))
    return Binding::chosen;
  if (!any_is_set({"PRTE_LAUNCHED"})) return Binding::open_mpi_default;

  // Open MPI 5 passes on nothing. Its mpiexec becomes prterun, and on other nodes the parent is a daemon.
  const std::string process = fmt::format("/proc/{}/", launcher_process());
  const std::string command = contents(process + "cmdline");
  if (!command.substr(0, command.find('\0')).ends_with("prterun")) return Binding::unknown;
  std::istringstream words(command + contents(process + "environ"));
  for (std::string word; std::getline(words, word, '\0');) {
    if (chooses_binding(word)) return Binding::chosen;
  }
  return Binding::open_mpi_default;
}

pid_t launcher_process() {
  pid_t pid = getppid();
  while (pid > 1 &&
         contents(fmt::format("/proc/{}/environ", pid)).find("OMPI_COMM_WORLD_RANK=") != std::string::npos) {
    const std::string status = contents(fmt::format("/proc/{}/status", pid));
    const size_t field = status.find("PPid:");
    pid = field == std::string::npos ? 0 : std::stoi(status.substr(field + 5));
  }
  return pid;
}

bool errors_reach_terminal() {
  if (isatty(STDERR_FILENO) != 0) return true;
  if (!any_is_set({"OMPI_COMM_WORLD_RANK"})) return false;
  std::error_code unreadable;
  const std::string target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", launcher_process()), unreadable);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

bool errors_reach_closed_pipe() {
  if (!any_is_set({"OMPI_COMM_WORLD_RANK"})) return false;
  static const std::string errors = fmt::format("/proc/{}/fd/2", launcher_process());
  std::error_code unreadable;
  if (!std::filesystem::read_symlink(errors, unreadable).string().starts_with("pipe:")) return false;
  pollfd pipe{.fd = open(errors.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC)};
  if (pipe.fd < 0) return false;
  poll(&pipe, 1, 0);
  close(pipe.fd);
  return (pipe.revents & POLLERR) != 0;
}

}  // namespace weft::mpi
