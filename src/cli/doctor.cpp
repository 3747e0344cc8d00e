// weft doctor
#include "tools/doctor/doctor.hpp"

#include "cli/command.hpp"

namespace weft::cli {
namespace {

int run_doctor(const Arguments& arguments, Runtime& runtime) {
  const run::MachineRequest request = request_from_flags(arguments);
  const std::vector<tools::Cases> kernels =
      tools::choose_cases(arguments.find("kernel"), arguments.has("quick"));
  tools::describe_machine(runtime.job(), WEFT_VERSION);
  const engine::Machine machine = runtime.open_machine(request);
  return tools::check_machine(machine, runtime.gpu(), runtime.transport(), kernels);
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Describe this machine, and check every kernel and collective on it.",
          .examples = {"weft doctor", "mpiexec -n 8 weft doctor --quick"},
          .flags = {{"device", "D", "auto (the default), cpu or cuda"},
                    {"kernel", "NAME", "of the kernels, check only this one"},
                    {"quick", "", "take only a few cases of each kernel"}},
          .collective = true,
          .run = run_doctor};
}

}  // namespace weft::cli
