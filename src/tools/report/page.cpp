#include "tools/report/page.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "io/files.hpp"
#include "tools/report/run_summary.hpp"

namespace weft::tools {
namespace {

constexpr int64_t kReportFormatVersion = 1;
constexpr std::string_view kDataMark = "{{data}}";
constexpr std::string_view kReportOpening = "<!doctype html><!-- weft report -->";
constexpr std::string_view kPage =
#include "page.inc"
    ;
static_assert(kPage.starts_with(kReportOpening));

// Inside a script element only "<" can begin markup, and in JSON it occurs only within strings.
std::string inert_json(const Json& data) {
  std::string text;
  for (const char letter : data.dump()) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

std::filesystem::path path_ending(const std::filesystem::path& path, int64_t parts) {
  std::filesystem::path ending;
  int64_t left = std::distance(path.begin(), path.end());
  for (const std::filesystem::path& part : path) {
    if (left-- <= parts) ending /= part;
  }
  return ending;
}

// The shortest ending of the path that tells it from the others.
std::string run_name(const std::filesystem::path& folder, const std::vector<std::filesystem::path>& all) {
  for (int64_t parts = 1;; ++parts) {
    const std::filesystem::path ending = path_ending(folder, parts);
    const auto clashes = [&](const auto& other) {
      return other != folder && path_ending(other, parts) == ending;
    };
    if (std::ranges::none_of(all, clashes)) return ending.string();
  }
}

}  // namespace

std::string report_page(const std::vector<std::filesystem::path>& run_folders) {
  std::vector<std::filesystem::path> folders;
  for (const std::filesystem::path& given : run_folders) {
    const std::filesystem::path folder = std::filesystem::canonical(given);
    if (std::ranges::find(folders, folder) == folders.end()) folders.push_back(folder);
  }
  Json runs = Json::array();
  for (const std::filesystem::path& folder : folders)
    runs.push(summarize_run(folder, run_name(folder, folders)));
  const Json data = Json::object().set("format_version", kReportFormatVersion).set("runs", runs);
  const size_t mark = kPage.find(kDataMark);
  return fmt::format("{}{}{}", kPage.substr(0, mark), inert_json(data),
                     kPage.substr(mark + kDataMark.size()));
}

bool is_report_page(const std::filesystem::path& path) {
  return std::filesystem::is_regular_file(path) && io::MappedFile(path).bytes().starts_with(kReportOpening);
}

}  // namespace weft::tools
