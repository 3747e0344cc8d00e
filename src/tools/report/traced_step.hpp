// One step of trace.json, cut down to what a page can draw.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace weft::tools {

// The last traced step: {name, ranks_in_all, ranks: [{name, spans: [[name, start ms, length ms, is a
// wait]]}]}. Refuses a file that is not a trace of weft's. What had to be left out is added to `notes`.
Json summarize_trace(const std::filesystem::path& path, std::vector<std::string>& notes);

}  // namespace weft::tools
