#include "options/moved_run.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "io/files.hpp"
#include "options/typed_path.hpp"

namespace weft::options {
namespace {

namespace fs = std::filesystem;

// The train.out of each launch. None if that cannot be read.
std::vector<fs::path> places_of(const fs::path& run_folder) try {
  constexpr std::string_view kKey = "\nout = ";
  std::vector<fs::path> places;
  for (const Json& row : read_launch_rows(run_folder)) {
    const std::string settings = row.get_string("settings");
    const size_t key = settings.find(kKey);
    if (key == std::string::npos) continue;
    const std::string_view rest = std::string_view(settings).substr(key + kKey.size());
    places.emplace_back(Json::parse(rest.substr(0, rest.find('\n')), "train.out").as_string());
  }
  return places;
} catch (const InputError&) {
  return {};
}

// A pattern or the prefix of token files is there if its folder is.
bool is_there(const fs::path& path) {
  std::error_code absent;
  const bool is_pattern = path.filename().string().find('*') != std::string::npos;
  return fs::exists(is_pattern ? path.parent_path() : path, absent) ||
         fs::exists(fs::path(path) += ".bin", absent) || fs::exists(fs::path(path) += ".ds", absent);
}

// What lay inside the run folder goes with it. What lay outside does only if it has left its old place.
fs::path followed(const fs::path& path, const fs::path& old_out, const fs::path& new_out) {
  if (!path.is_absolute()) return path;
  const fs::path relative = path.lexically_relative(old_out);
  const fs::path moved = (new_out / relative).lexically_normal();
  const bool was_inside = !relative.empty() && *relative.begin() != "..";
  if (!is_there(moved) || (!was_inside && is_there(path))) return path;
  return moved.has_filename() ? moved : moved.parent_path();
}

}  // namespace

std::vector<Json> read_launch_rows(const fs::path& run_folder) {
  return io::read_json_lines(run_folder / kLaunchesFile);
}

void follow_moved_run(Options& options, const fs::path& folder) {
  const fs::path old_out = options.train.out;
  std::error_code absent;
  if (old_out.empty() || fs::equivalent(old_out, folder, absent)) return;
  if (!fs::exists(folder / "metrics.jsonl", absent) && !fs::exists(folder / "checkpoints", absent)) return;
  // A path that the run never had is one that the user has put into the file.
  const std::vector<fs::path> places = places_of(folder);
  const auto is_old_out = [&](const fs::path& place) { return resolved_path(place, {}) == old_out; };
  if (!places.empty() && std::ranges::none_of(places, is_old_out)) return;

  const fs::path& out = options.train.out = fs::canonical(folder);
  for (fs::path* path :
       {&options.model.from, &options.model.config, &options.lora.from, &options.data.tokenizer})
    *path = followed(*path, old_out, out);
  options.data.chat_template = followed(options.data.chat_template, old_out, out);
  for (std::vector<DataSource>* sources : {&options.data.train, &options.data.valid}) {
    for (DataSource& source : *sources) source.path = followed(source.path, old_out, out);
  }
}

fs::path last_place_of(const fs::path& run_folder) {
  const std::vector<fs::path> places = places_of(run_folder);
  return places.empty() ? fs::path() : places.back();
}

}  // namespace weft::options
