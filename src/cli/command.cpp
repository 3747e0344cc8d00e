#include "cli/command.hpp"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include <cmath>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "options/run_file.hpp"
#include "options/typed_path.hpp"

namespace weft::cli {
namespace {

namespace po = boost::program_options;

std::string usage(const Command& command) {
  std::string line = "weft " + command.name;
  for (const std::string& operand : command.operands) line += " " + operand;
  if (!command.flags.empty()) line += " [options]";
  return command.takes_overrides ? line + " [--section.key=value ...]" : line;
}

template <class Number>
Number flag_value(const Arguments& arguments, const std::string& flag, Number fallback,
                  std::string_view wanted) {
  if (!arguments.has(flag)) return fallback;
  const std::string& text = arguments.flags.at(flag);
  const std::optional<Number> value = parse_number<Number>(text);
  if (!(value >= 0 && value < 1e18))
    refuse("--{} is \"{}\"; it must be {} of at least 0", flag, text, wanted);
  return *value;
}

// Takes "--section.key=value" and "--section.key value" out of the words.
std::vector<std::string> take_overrides(std::vector<std::string>& words) {
  std::vector<std::string> overrides;
  std::vector<std::string> rest;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    if (!word.starts_with("--") || word.find('.') >= word.find('=')) {
      rest.push_back(word);
    } else if (!contains(word, '=') && i + 1 < words.size() && !words[i + 1].starts_with("--")) {
      overrides.push_back(word.substr(2) + "=" + words[++i]);
    } else {
      overrides.push_back(word.substr(2));
    }
  }
  words = rest;
  return overrides;
}

}  // namespace

double Arguments::number(const std::string& flag, double fallback) const {
  return flag_value(*this, flag, fallback, "a number");
}

int64_t Arguments::count(const std::string& flag, int64_t fallback) const {
  return flag_value(*this, flag, fallback, "a whole number");
}

Arguments parse_arguments(const Command& command, const std::vector<std::string>& words) {
  Arguments arguments;
  std::vector<std::string> rest = words;
  if (command.takes_overrides) arguments.overrides = take_overrides(rest);

  po::options_description known;
  known.add_options()("help,h", "");
  for (const Flag& flag : command.flags) {
    known.add_options()(flag.name.c_str(), new po::untyped_value(flag.value_name.empty()), "");
  }
  // No abbreviations: a script that used one would break when a similar flag is added.
  const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
  try {
    for (const po::option& option : po::command_line_parser(rest).options(known).style(style).run().options) {
      const std::string value = option.value.empty() ? "" : option.value.front();
      if (option.position_key >= 0) {
        arguments.operands.push_back(options::mended_path(value));
      } else {
        arguments.flags[option.string_key] = value;
      }
    }
  } catch (const po::unknown_option& error) {
    const std::string flag = error.get_option_name().substr(0, error.get_option_name().find('='));
    const std::string advice =
        advice_on_flag(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), command);
    refuse("unknown flag {:.80}{}\nusage: {}   (weft {} --help says more)", flag,
           advice.empty() ? "" : "; " + advice, usage(command), command.name);
  } catch (const po::error& error) {
    refuse("{}\nusage: {}   (weft {} --help says more)", error.what(), usage(command), command.name);
  }
  const size_t given = arguments.operands.size();
  const bool repeats = !command.operands.empty() && command.operands.back().ends_with("...");
  if (!arguments.has("help") &&
      (repeats ? given < command.operands.size() : given != command.operands.size())) {
    refuse("{}\nusage: {}",
           given < command.operands.size()
               ? command.operands[given] + " is missing"
               : fmt::format("\"{}\" is one word too many", arguments.operands.back()),
           usage(command));
  }
  return arguments;
}

run::MachineRequest request_from_flags(const Arguments& arguments) {
  // The hand-written GEMMs need no further library, so a missing cuBLAS is not the end.
  std::vector<std::string> overrides{"train.gemm=weft"};
  for (const char* flag : {"device", "precision"}) {
    if (arguments.has(flag)) overrides.push_back(fmt::format("train.{}={}", flag, arguments.flags.at(flag)));
  }
  return run::machine_request(options::read_run_file("/dev/null", overrides).train);
}

std::string help_text(const Command& command) {
  constexpr size_t kIndent = 28;
  std::string text = fmt::format("usage: {}\n\n{}", usage(command), help_lines("", 0, command.summary));
  if (!command.flags.empty()) text += '\n';
  for (const Flag& flag : command.flags)
    text += help_lines(fmt::format("  --{} {}", flag.name, flag.value_name), kIndent, flag.help);
  if (command.takes_overrides) {
    text +=
        "\nThe run file's keys. --section.key=value replaces one, and an empty value gives it its "
        "default.\n\n" +
        options::describe_options();
  }
  // Last, so that they stay on the screen below a long list of keys.
  text += command.examples.size() == 1 ? "\nExample:\n" : "\nExamples:\n";
  for (const std::string& example : command.examples) text += fmt::format("  $ {}\n", example);
  return text;
}

}  // namespace weft::cli
