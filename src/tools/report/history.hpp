// metrics.jsonl, read in one pass and thinned for drawing.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.hpp"

namespace weft::tools {

// {last_step, skipped, curves: {field: points}, last: {field: value}, sources: [{name, points}],
// expert_load}. A missing file has no rows. What had to be left out is added to `notes`.
Json summarize_metrics(const std::filesystem::path& path, std::vector<std::string>& notes);

}  // namespace weft::tools
