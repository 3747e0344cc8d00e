// The report: the files of page/, which the build joins into one, and the runs' data as JSON.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace weft::tools {

// A folder that is given twice is shown once.
std::string report_page(const std::vector<std::filesystem::path>& run_folders);

// Whether the file is a report, which a new one may replace.
bool is_report_page(const std::filesystem::path& path);

}  // namespace weft::tools
