// All that the report shows of one run folder.
#pragma once

#include <filesystem>
#include <string>

#include "base/json.hpp"

namespace weft::tools {

// {name, folder, metrics, settings: {key: TOML text}, launches, trace, notes}. It only reads, so the job may
// be running. A damaged side file is left out, with a warning here and a note on the page.
Json summarize_run(const std::filesystem::path& folder, const std::string& name);

}  // namespace weft::tools
