#include "tools/report/report.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "io/files.hpp"

namespace weft::tools {
namespace {

constexpr int64_t kReportFormatVersion = 1;
constexpr std::string_view kDataMark = "{{data}}";
constexpr std::string_view kReportOpening = "<!doctype html><!-- weft report -->";
constexpr std::string_view kPage =
#include "page.inc"
    ;
static_assert(kPage.starts_with(kReportOpening));

fs::path path_ending(const fs::path& path, int64_t parts) {
  fs::path ending;
  int64_t left = std::distance(path.begin(), path.end());
  for (const fs::path& part : path) {
    if (left-- <= parts) ending /= part;
  }
  return ending;
}

// The shortest ending of the path that tells it from the others.
std::string run_name(const fs::path& folder, const std::vector<fs::path>& all) {
  for (int64_t parts = 1;; ++parts) {
    const fs::path ending = path_ending(folder, parts);
    const auto clashes = [&](const auto& other) {
      return other != folder && path_ending(other, parts) == ending;
    };
    if (std::ranges::none_of(all, clashes)) return ending.string();
  }
}

}  // namespace

std::string report_page(const std::vector<fs::path>& run_folders) {
  std::vector<fs::path> folders;
  for (const fs::path& given : run_folders) {
    const fs::path folder = fs::canonical(given);
    if (std::ranges::find(folders, folder) == folders.end()) folders.push_back(folder);
  }
  Json runs = Json::array();
  for (const fs::path& folder : folders) runs.push(summarize_run(folder, run_name(folder, folders)));
  const Json data = Json::object().set("format_version", kReportFormatVersion).set("runs", runs);
  // Inside a script element only "<" can begin markup, and in JSON it occurs only within strings.
  return replace_all(kPage, kDataMark, replace_all(data.dump(), "<", "\\u003c"));
}

bool is_report_page(const fs::path& path) {
  return fs::is_regular_file(path) && io::MappedFile(path).bytes().starts_with(kReportOpening);
}

}  // namespace weft::tools
