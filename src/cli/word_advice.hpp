// What to tell someone who has typed a command or a flag that weft does not have.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace weft::cli {

std::string advice_on_command(const std::string& word, const std::vector<Command>& commands);
// `flag` is without its dashes. Empty if there is nothing to say.
std::string advice_on_flag(const std::string& flag, const Command& command);

}  // namespace weft::cli
