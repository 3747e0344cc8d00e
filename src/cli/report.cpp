// weft report
#include "tools/report/report.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/strings.hpp"
#include "cli/command.hpp"
#include "io/files.hpp"
#include "options/typed_path.hpp"
#include "run/state/rewind.hpp"

namespace weft::cli {
namespace {

fs::path report_destination(const Arguments& arguments) {
  fs::path out =
      arguments.has("out") ? options::mended_path(arguments.flags.at("out")) : arguments.operands[0];
  if (out.empty()) refuse("--out is empty; give the page's file name");
  if (fs::is_directory(out) || !out.has_filename()) out /= "report.html";
  const bool is_blank = !fs::exists(out) || (fs::is_regular_file(out) && fs::is_empty(out));
  if (!is_blank && !tools::is_report_page(out))
    refuse("{} exists and is not a report, so it is not replaced; give another name with --out",
           out.string());
  return out;
}

int run_report(const Arguments& arguments, Runtime& /*runtime*/) {
  const std::vector<fs::path> folders(arguments.operands.begin(), arguments.operands.end());
  for (const fs::path& folder : folders) run::check_run_folder(folder);
  const fs::path out = report_destination(arguments);
  const std::string page = tools::report_page(folders);
  io::make_folders(out.parent_path());
  try {
    io::write_atomically(out, page);
  } catch (const std::runtime_error& error) {
    fail("{}; give another place with --out", error.what());
  }
  log_line(fmt::format("wrote {} ({})", out.string(), format_bytes(std::ssize(page))));
  return 0;
}

}  // namespace

Command report_command() {
  return {.name = "report",
          .summary = "Draw one or more runs on an HTML page.",
          .examples = {"weft report runs/run", "weft report runs/base runs/low-lr --out lr.html"},
          .operands = {"RUN_DIR..."},
          .flags = {{"out", "FILE", "where the page goes; by default report.html in the first run's folder"}},
          .run = run_report};
}

}  // namespace weft::cli
