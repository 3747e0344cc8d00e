// A subcommand: how it is called, and what it is given.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "run/runtime.hpp"

namespace weft::cli {

using run::Runtime;

struct Flag {
  std::string name;
  std::string value_name;  // Empty for a switch.
  std::string help;
  std::vector<std::string> choices;  // For completion, where no key of the same name lists them.
};

struct Arguments {
  std::vector<std::string> operands;
  std::map<std::string, std::string> flags;
  std::vector<std::string> overrides;  // "section.key=value"

  bool has(const std::string& flag) const { return flags.contains(flag); }
  std::optional<std::string> find(const std::string& flag) const {
    return has(flag) ? std::optional(flags.at(flag)) : std::nullopt;
  }
  // Both refuse a negative value, and one that is not a number.
  double number(const std::string& flag, double fallback) const;
  int64_t count(const std::string& flag, int64_t fallback) const;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<std::string> examples;  // Whole command lines, for --help and the manual.
  std::vector<std::string> operands;  // A last one that ends in "..." may be repeated.
  std::vector<Flag> flags;
  bool takes_overrides = false;
  bool collective = false;  // Otherwise only rank 0 runs it.
  // Returns the exit status.
  int (*run)(const Arguments&, Runtime&) = nullptr;
};

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words);
std::string help_text(const Command& command);
// What --device and --precision ask for, in a command that has no run file.
run::MachineRequest request_from_flags(const Arguments& arguments);

// For a command or a flag that weft does not have.
std::string advice_on_command(const std::string& word, const std::vector<Command>& commands);
// `flag` is without its dashes. Empty if there is nothing to say.
std::string advice_on_flag(const std::string& flag, const Command& command);

// `words` follow the program's name, and the last is the one being typed. Returns a line "CANDIDATE<tab>HELP"
// for each way to finish it, and the line ":files" if a path may stand there. For "--name=...", the
// candidates are the values alone.
std::string completions(const std::vector<Command>& commands, const std::vector<std::string>& words);

Command train_command();
Command eval_command();
Command verify_command();
Command plan_command();
Command tokenize_command();
Command stop_command();
Command rewind_command();
Command export_command();
Command inspect_command();
Command report_command();
Command generate_command();
Command doctor_command();
Command bench_command();

}  // namespace weft::cli
