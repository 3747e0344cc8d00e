#include "run/state/launches.hpp"

#include <ctime>

#include "base/json.hpp"
#include "io/files.hpp"
#include "options/moved_run.hpp"
#include "options/run_file.hpp"

namespace weft::run {
namespace {

constexpr int64_t kLaunchFormatVersion = 1;

}  // namespace

void record_launch(const options::Options& options, const Progress& from, const std::string& layout,
                   const std::string& device) {
  const std::filesystem::path path = options.train.out / options::kLaunchesFile;
  Json row = Json::object().set("format_version", kLaunchFormatVersion).set("time", std::time(nullptr));
  row.set("after_step", from.step)
      .set("windows_taken", from.sequences_taken)
      .set("batches_skipped", from.batches_skipped)
      .set("mixture", json_of(from.blend));
  row.set("layout", layout).set("device", device).set("settings", options::format_run_file(options));
  // Appending could leave half a line.
  io::write_atomically(path, (std::filesystem::exists(path) ? io::read_file(path) : "") + row.dump() + "\n");
}

std::vector<Launch> read_launches(const std::filesystem::path& run_folder) {
  const std::filesystem::path path = run_folder / options::kLaunchesFile;
  if (!std::filesystem::exists(path)) return {};
  const std::string text = io::read_text(path);
  std::vector<Launch> launches;
  int64_t number = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view line(&text[begin], end - begin);
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const Json row = Json::parse(line, path.string(), number);
    if (row.get_int("format_version") > kLaunchFormatVersion)
      refuse("{} was written by a newer weft; use that release", path.string());
    Launch& launch = launches.emplace_back(Launch{.unix_seconds = row.get_int("time"),
                                                  .layout = row.get_string("layout"),
                                                  .device = row.get_string("device"),
                                                  .settings = row.get_string("settings")});
    launch.from.step = row.get_int("after_step");
    launch.from.sequences_taken = row.get_int("windows_taken");
    launch.from.batches_skipped = row.get_int("batches_skipped");
    launch.from.blend = read_blend_state(row["mixture"]);
  }
  return launches;
}

}  // namespace weft::run
