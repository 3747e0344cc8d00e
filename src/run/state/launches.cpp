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
  std::vector<Launch> launches;
  for (const Json& row : options::read_launch_rows(run_folder)) {
    if (row.get_int("format_version") > kLaunchFormatVersion)
      refuse("{} was written by a newer weft; use that release",
             (run_folder / options::kLaunchesFile).string());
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
