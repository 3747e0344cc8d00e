// Runs many tiny commands in one launch, since starting the ranks costs more than a tiny run does.
//
// usage: sweep_driver DEVICE LIST
//
// Each line of LIST is `train RUN.toml OVERRIDE...` or `export RUN_DIR OUT_DIR`, with tabs between the words.
// Standard output gets one line as each is done. The first error ends the launch.
#include <cstdio>
#include <sstream>

#include "base/error.hpp"
#include "io/files.hpp"
#include "options/run_file.hpp"
#include "run/run.hpp"
#include "run/runtime.hpp"
#include "tools/export/model_export.hpp"

namespace weft {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

void run_command(const std::vector<std::string>& words, const engine::Machine& machine) {
  if (words.size() == 3 && words[0] == "export") {
    if (machine.job.leads()) tools::export_model(words[1], words[2], DType::fp32);
    return;
  }
  if (words.size() < 2 || words[0] != "train") refuse("a line of the list is neither a train nor an export");
  run::train(options::read_run_file(words[1], {words.begin() + 2, words.end()}), machine);
}

void run_list(const std::vector<std::string>& arguments, run::Runtime& runtime) {
  if (arguments.size() != 2) refuse("usage: sweep_driver DEVICE LIST");
  const options::Options options = options::read_run_file(
      "/dev/null", {"train.device=" + arguments[0], "train.precision=fp32", "train.threads=1"});
  const engine::Machine machine = runtime.open_machine(run::machine_request(options.train));
  for (const std::string& line : split(io::read_text(arguments[1]), '\n')) {
    run_command(split(line, '\t'), machine);
    // No rank starts the next command before this one is reported, so an error is laid at the right door.
    machine.job.barrier();
    if (machine.job.leads() && (std::puts("done") < 0 || std::fflush(stdout) != 0))
      fail("standard output could not be written");
    machine.job.barrier();
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  weft::run::Runtime runtime;
  try {
    weft::run_list({argv + 1, argv + argc}, runtime);
  } catch (const weft::InputError& error) {
    runtime.job().abort(2, fmt::format("refused: {}", error.what()));
  } catch (const std::exception& error) {
    runtime.job().abort(1, fmt::format("failed: {}", error.what()));
  }
}
