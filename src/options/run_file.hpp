// The run file: TOML, with overrides from the command line.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "options/options.hpp"

namespace weft::options {

// Each override is "section.key=value". Paths come back absolute: those in the file are relative to the file,
// and those in overrides to the working directory. An empty value gives a key its default.
Options read_run_file(const std::filesystem::path& path, const std::vector<std::string>& overrides = {});

// The same for the text of the file at `path`.
Options parse_run_file(std::string_view text, const std::filesystem::path& path,
                       const std::vector<std::string>& overrides);

void apply_overrides(Options& options, const std::vector<std::string>& overrides);

// Reads "prompt=question,completion=answer". A refusal starts with `what`, such as "--columns".
ColumnNames parse_columns(std::string_view text, std::string_view what);

// The first line of a run file that weft wrote.
constexpr std::string_view kResolvedHeader = "# Written by weft: every setting of this run, resolved.\n";

std::string format_run_file(Options options);
// The same settings as one flat object, by "section.key". A list or a table is its TOML text.
Json flat_settings(Options options);

}  // namespace weft::options
