// Shell completion. The scripts in completion/ know no command or key: on each Tab they ask
// `weft --complete`.
#include "cli/command.hpp"

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "options/options.hpp"

namespace weft::cli {
namespace {

constexpr std::string_view kOfferFiles = ":files\n";

struct PossibleValues {
  std::vector<std::string> choices;
  bool files = false;
};

std::string offer(std::string_view candidate, std::string_view help, std::string_view typed) {
  std::string plain(help);
  std::erase(plain, '`');
  return candidate.starts_with(typed) ? fmt::format("{}\t{}\n", candidate, plain) : "";
}

PossibleValues values_of_key(const options::Option& option) {
  if (std::holds_alternative<bool*>(option.value)) return {{"true", "false"}};
  return {option.choices, option.takes_paths()};
}

// A flag that is named like a key, as --chat-template is like data.chat_template, takes that key's values.
PossibleValues values_of_flag(const Flag& flag, const std::vector<options::Option>& keys) {
  std::string ending = "." + flag.name;
  std::ranges::replace(ending, '-', '_');
  for (const options::Option& option : keys) {
    if (flag.choices.empty() && option.key.ends_with(ending)) return values_of_key(option);
  }
  const auto names_path = [&](const char* word) { return flag.value_name.find(word) != std::string::npos; };
  return {flag.choices, names_path("PATH") || names_path("FILE") || names_path("DIR")};
}

// Empty unless `word` is a flag or key of the command that takes a value.
std::optional<PossibleValues> values_after(std::string_view word, const Command& command,
                                           const std::vector<options::Option>& keys) {
  if (!word.starts_with("--")) return std::nullopt;
  word.remove_prefix(2);
  for (const Flag& flag : command.flags) {
    if (flag.name == word && !flag.value_name.empty()) return values_of_flag(flag, keys);
  }
  for (const options::Option& option : keys) {
    if (command.takes_overrides && option.key == word) return values_of_key(option);
  }
  return std::nullopt;
}

std::string offer_values(const PossibleValues& values, std::string_view typed) {
  std::string lines;
  for (const std::string& choice : values.choices) lines += offer(choice, "", typed);
  if (values.files) lines += kOfferFiles;
  return lines;
}

std::string offer_names(const Command& command, const std::vector<options::Option>& keys,
                        std::string_view typed) {
  std::string lines = offer("--help", "describe this command", typed);
  for (const Flag& flag : command.flags) lines += offer("--" + flag.name, flag.help, typed);
  if (!command.takes_overrides) return lines;
  for (const options::Option& option : keys) {
    const bool is_table = std::holds_alternative<options::ConfigValues*>(option.value) ||
                          std::holds_alternative<options::ColumnNames*>(option.value);
    lines += offer(fmt::format("--{}{}", option.key, is_table ? '.' : '='), option.help, typed);
  }
  return lines;
}

}  // namespace

std::string completions(const std::vector<Command>& commands, const std::vector<std::string>& words) {
  const std::string typed = words.empty() ? "" : words.back();
  if (words.size() <= 1) {
    if (typed.starts_with('-'))
      return offer("--help", "list the commands", typed) + offer("--version", "name the release", typed);
    std::string lines;
    for (const Command& command : commands) lines += offer(command.name, command.summary, typed);
    return lines;
  }
  const auto command = std::ranges::find(commands, words[0], &Command::name);
  if (command == commands.end()) return "";

  options::Options defaults;
  const std::vector<options::Option> keys = options::option_table_with_aliases(defaults);
  if (const size_t equals = typed.find('='); typed.starts_with("--") && equals != std::string::npos) {
    const auto values = values_after(typed.substr(0, equals), *command, keys);
    return values ? offer_values(*values, typed.substr(equals + 1)) : "";
  }
  if (typed.starts_with('-')) return offer_names(*command, keys, typed);
  if (const auto values = values_after(words[words.size() - 2], *command, keys))
    return offer_values(*values, typed);
  return command->operands.empty() ? offer_names(*command, keys, typed) : std::string(kOfferFiles);
}

}  // namespace weft::cli
