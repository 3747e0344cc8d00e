// The report: the files of page/, which the build joins into one, and the runs' data as JSON.
#pragma once

#include <string>
#include <vector>

#include "base/json.hpp"
#include "io/files.hpp"

namespace weft::tools {

// A folder that is given twice is shown once.
std::string report_page(const std::vector<fs::path>& run_folders);

// Whether the file is a report, which a new one may replace.
bool is_report_page(const fs::path& path);

// {name, folder, metrics, settings: {key: TOML text}, launches, trace, notes}. It only reads, so the job may
// be running. A damaged side file is left out, with a warning here and a note on the page.
Json summarize_run(const fs::path& folder, const std::string& name);

// {last_step, skipped, curves: {field: points}, last: {field: value}, sources: [{name, points}],
// expert_load}. A missing file has no rows. What had to be left out is added to `notes`.
Json summarize_metrics(const fs::path& path, std::vector<std::string>& notes);

// The last traced step: {name, ranks_in_all, ranks: [{name, spans: [[name, start ms, length ms, is a
// wait]]}]}. Refuses a file that is not a trace of weft's. What had to be left out is added to `notes`.
Json summarize_trace(const fs::path& path, std::vector<std::string>& notes);

}  // namespace weft::tools
