#include "train/data/step_windows.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "core/log.hpp"
#include "io/files.hpp"
#include "io/weights/checkpoint_folder.hpp"
#include "train/inputs.hpp"
#include "train/run_setup.hpp"
#include "train/settings/run_file.hpp"
#include "train/state/launches.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;

// The last launch that began before the step is the one that took it, or will.
Launch launch_of(const fs::path& run_folder, int64_t step) {
  const std::vector<Launch> launches = read_launches(run_folder);
  const auto last = std::find_if(launches.rbegin(), launches.rend(),
                                 [&](const Launch& launch) { return launch.from.step < step; });
  if (last != launches.rend()) return *last;
  return {.settings = launches.empty() ? read_text(run_folder / "run.toml") : launches.front().settings};
}

Json spans_of(const Window& window, const std::vector<int32_t>& ids, const Tokenizer* tokenizer) {
  const auto scored = [&](size_t at) { return at > 0 && window.targets[at - 1] != kNotScored; };
  Json spans = Json::array();
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    while (end < ids.size() && scored(end) == scored(begin)) ++end;
    const std::span<const int32_t> run(&ids[begin], end - begin);
    const std::string text =
        tokenizer != nullptr ? tokenizer->decode(run) : fmt::format("{} ", fmt::join(run, " "));
    spans.push(Json::object().set("text", text).set("ids", Json::array_of(run)).set("scored", scored(begin)));
  }
  return spans;
}

Json describe_window(const Dataset::Place& place, const Tokenizer* tokenizer) {
  const WindowSource& source = place.source.windows;
  const Window window = source.window(place.window);
  return Json::object()
      .set("source", fmt::format("{}, in epoch {}, of {}", source.contents(place.window), place.epoch + 1,
                                 source.corpus().description()))
      .set("source_name", place.source.name)
      .set("scored_tokens", count_scored({MicroBatch{window}}))
      .set("spans", spans_of(window, source.tokens(place.window), tokenizer));
}

void check_step(int64_t step, const Options& options) {
  if (step < 1 || step > options.train.steps)
    refuse("--step is {}, but the run has the steps 1 to {}", step, options.train.steps);
}

// `data` goes on from `from`.
Json describe_batch(int64_t step, const Options& options, const Progress& from, const Dataset& data,
                    const ModelSource& model) {
  Progress progress = advanced_to(step - 1, options, from);
  pass_over_skipped(options, progress);
  Json windows = Json::array();
  for (int64_t number = progress.windows_taken; windows.size() < options.train.global_batch; ++number) {
    windows.push(describe_window(data.place_of(number), model.tokenizer().get()));
  }
  return Json::object()
      .set("step", step)
      .set("batch", step + progress.batches_skipped)
      .set("windows", windows);
}

std::optional<CheckpointReader> newest_checkpoint_of(const fs::path& run_folder) {
  const CheckpointFolder folder(run_folder);
  const std::vector<SavedStep> saved = folder.list();
  if (saved.empty()) return std::nullopt;
  return CheckpointReader(folder.path_of(saved.back().step));
}

// The weights of a model folder need not even have been downloaded.
ModelSource open_without_weights(Options options) {
  fs::path& from = options.model.from;
  if (!from.empty() && !(fs::exists(from) && resolve_checkpoint(from)))
    options.model.config = std::exchange(from, {});
  return open_model(options, {});
}

}  // namespace

Json describe_planned_step(Options options, int64_t step) {
  check_complete(options);
  std::optional<CheckpointReader> own = newest_checkpoint_of(options.train.out);
  const bool continues = own || options.model.carry == "all";
  const ModelSource model = own ? open_model(options, std::move(own)) : open_without_weights(options);
  Dataset data = open_training_data(options, model);
  resolve_length(options, data);
  check_step(step, options);
  Progress from =
      continues && model.checkpoint() != nullptr ? read_run_state(*model.checkpoint()).progress : Progress();
  if (step <= from.step) {
    const fs::path taken_by =
        fs::exists(options.train.out / "run.toml") ? options.train.out : options.model.from;
    log_line(fmt::format("note: step {} has been taken, so this is what {} did", step, taken_by.string()));
    return describe_step(taken_by, step);
  }
  from.mixture = data.continue_from(from.mixture, from.windows_taken);
  for (const std::string& line :
       describe_data(data, advanced_to(options.train.steps, options, from).windows_taken))
    log_line("data    " + line);
  if (has_validation(options)) {
    for (const std::string& line : describe_data(open_validation_data(options, model)))
      log_line("valid   " + line);
  }
  return describe_batch(step, options, from, data, model);
}

Json describe_step(const fs::path& run_folder, int64_t step) {
  if (!fs::exists(run_folder / "run.toml"))
    refuse("--step needs a run file or a run folder, and {} has no run.toml", run_folder.string());
  const Launch launch = launch_of(run_folder, step);
  Options options = parse_run_file(launch.settings, run_folder / "run.toml", {});
  options.train.out = run_folder;
  check_step(step, options);
  if (options.model.carry == "all" && launch.unix_seconds == 0)
    refuse("step {} was taken before this run branched from {}; inspect that run", step,
           options.model.from.string());

  const ModelSource model = open_model(options, newest_checkpoint_of(run_folder));
  Dataset data = open_training_data(options, model);
  data.continue_from(launch.from.mixture, launch.from.windows_taken);
  return describe_batch(step, options, launch.from, data, model);
}

}  // namespace weft
