// The weft program: finds the subcommand, and turns errors into one message and an exit status.
#include <cstdio>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "cli/command.hpp"
#include "core/out_of_memory.hpp"
#include "io/metrics/webhook.hpp"
#include "options/key_advice.hpp"

namespace weft::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadInput = 2;

std::vector<Command> all_commands() {
  return {train_command(),  eval_command(),    verify_command(), plan_command(),     tokenize_command(),
          export_command(), inspect_command(), report_command(), generate_command(), stop_command(),
          rewind_command(), doctor_command(),  bench_command()};
}

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "weft trains transformer language models, alone or under mpiexec.\n\nusage: weft COMMAND "
      "[arguments]\n\n";
  for (const Command& command : commands) text += help_lines("  " + command.name, 12, command.summary);
  return text + "\nweft COMMAND --help describes a command, and weft --version names the release.\n";
}

int dispatch(const std::vector<std::string>& words, Runtime& runtime) {
  const std::vector<Command> commands = all_commands();
  const auto print = [&](const std::string& text) {
    if (runtime.job().leads()) fmt::print("{}", text);
    return 0;
  };
  if (words.empty()) refuse("no command was given\n{}", overview(commands));
  if (words[0] == "help" && words.size() > 1) return dispatch({words[1], "--help"}, runtime);
  if (words[0] == "--help" || words[0] == "-h" || words[0] == "help") return print(overview(commands));
  if (words[0] == "--version") return print("weft " WEFT_VERSION "\n");
  if (words[0] == "--key-table")
    return print(options::tabulate_options());  // For scripts/update_reference.py.

  for (const Command& command : commands) {
    if (command.name != words[0]) continue;
    const Arguments arguments = parse_arguments(command, {words.begin() + 1, words.end()});
    if (arguments.has("help")) return print(help_text(command));
    return command.collective || runtime.job().leads() ? command.run(arguments, runtime) : 0;
  }
  refuse("unknown command \"{:.80}\"; {}", words[0], advice_on_command(words[0], commands));
}

}  // namespace
}  // namespace weft::cli

int main(int argc, char** argv) {
  // Before MPI starts, since the shell that asks may itself be a task of a job.
  if (argc > 1 && std::string_view(argv[1]) == "--complete")
    return std::fputs(weft::cli::completions(weft::cli::all_commands(), {argv + 2, argv + argc}).c_str(),
                      stdout) < 0;
  weft::cli::Runtime runtime(argc > 1 && std::string_view(argv[1]) == "train");
  try {
    const int status = weft::cli::dispatch({argv + 1, argv + argc}, runtime);
    if (std::fflush(stdout) != 0) weft::fail("standard output could not be written");
    return status;
  } catch (const weft::InputError& error) {
    runtime.job().abort(weft::cli::kBadInput, "weft: " + weft::io::hide_addresses(error.what()));
  } catch (const weft::OutOfMemory& error) {
    runtime.job().abort(weft::cli::kFailed, fmt::format("weft: {}{}", error.what(),
                                                        weft::options::advice_on_memory(error.wanted_bytes)));
  } catch (const std::exception& error) {
    runtime.job().abort(weft::cli::kFailed, fmt::format("weft: {}", error.what()));
  }
}
