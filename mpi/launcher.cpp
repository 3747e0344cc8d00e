#include "mpi/launcher.hpp"

#include <fmt/core.h>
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

}  // namespace

bool launched() { return any_is_set({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}); }

bool bound_by_default() {
  // mpiexec passes its binding and mapping options on to the ranks under these names.
  return any_is_set({"OMPI_COMM_WORLD_RANK"}) &&
         !any_is_set({"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                      "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile",
                      "OMPI_MCA_rmaps_rank_file_path"});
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

}  // namespace weft::mpi
