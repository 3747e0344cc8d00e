// Shell completion. The scripts in completion/ know no command or key: on each Tab they ask `weft
// --complete`.
#pragma once

#include <string>
#include <vector>

#include "cli/command.hpp"

namespace weft::cli {

// `words` follow the program's name, and the last is the one being typed. Returns a line "CANDIDATE<tab>HELP"
// for each way to finish it, and the line ":files" if a path may stand there. For "--name=...", the
// candidates are the values alone.
std::string completions(const std::vector<Command>& commands, const std::vector<std::string>& words);

}  // namespace weft::cli
