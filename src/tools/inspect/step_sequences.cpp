#include "tools/inspect/inspect.hpp"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/log.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "options/run_file.hpp"
#include "run/inputs.hpp"
#include "run/run_setup.hpp"
#include "run/skip_list.hpp"
#include "run/state/launches.hpp"

namespace weft::tools {
namespace {

// The last launch that began before the step is the one that took it, or will.
run::Launch launch_of(const fs::path& run_folder, int64_t step) {
  const std::vector<run::Launch> launches = run::read_launches(run_folder);
  const auto last = std::find_if(launches.rbegin(), launches.rend(),
                                 [&](const run::Launch& launch) { return launch.from.step < step; });
  if (last != launches.rend()) return *last;
  return {.settings = launches.empty() ? io::read_text(run_folder / "run.toml") : launches.front().settings};
}

Json spans_of(const model::Sequence& sequence, const std::vector<int32_t>& ids,
              const text::Tokenizer* tokenizer) {
  const auto scored = [&](size_t at) { return at > 0 && sequence.targets[at - 1] != model::kIgnoreIndex; };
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

Json describe_sequence(const data::Dataset::Place& place, const text::Tokenizer* tokenizer) {
  const data::SequenceSource& source = place.source.sequences;
  const model::Sequence sequence = source.as_one_text(place.sequence);
  return Json::object()
      .set("source", fmt::format("{}, in epoch {}, of {}", source.contents(place.sequence), place.epoch + 1,
                                 source.corpus().description()))
      .set("source_name", place.source.name)
      .set("scored_tokens", data::count_loss_tokens({model::MicroBatch{sequence}}))
      .set("spans", spans_of(sequence, source.tokens(place.sequence), tokenizer));
}

void check_step(int64_t step, const options::Options& options) {
  if (step < 1 || step > options.train.steps)
    refuse("--step is {}, but the run has the steps 1 to {}", step, options.train.steps);
}

// `data` goes on from `from`.
Json describe_batch(int64_t step, const options::Options& options, const run::Progress& from,
                    const data::Dataset& data, const hf::ModelSource& model) {
  const run::SkipList skips(options.data.skip, options.train.global_batch);
  run::Progress progress = skips.advanced_to(step - 1, from);
  skips.pass_over(progress);
  Json sequences = Json::array();
  for (int64_t number = progress.sequences_taken; sequences.size() < options.train.global_batch; ++number) {
    sequences.push(describe_sequence(data.place_of(number), model.tokenizer().get()));
  }
  return Json::object()
      .set("step", step)
      .set("batch", step + progress.batches_skipped)
      .set("windows", sequences);
}

std::optional<io::CheckpointReader> newest_checkpoint_of(const fs::path& run_folder) {
  const io::CheckpointFolder folder(run_folder);
  const std::vector<io::SavedStep> saved = folder.list();
  if (saved.empty()) return std::nullopt;
  return io::CheckpointReader(folder.path_of(saved.back().step));
}

// The weights of a model folder need not even have been downloaded.
hf::ModelSource open_without_weights(options::Options options) {
  fs::path& from = options.model.from;
  if (!from.empty() && !(fs::exists(from) && io::resolve_checkpoint(from)))
    options.model.config = std::exchange(from, {});
  return run::open_model(options, {});
}

}  // namespace

Json describe_planned_step(options::Options options, int64_t step) {
  run::check_complete(options);
  std::optional<io::CheckpointReader> own = newest_checkpoint_of(options.train.out);
  const bool continues = own || options.model.carry == "all";
  const hf::ModelSource model =
      own ? run::open_model(options, std::move(own)) : open_without_weights(options);
  data::Dataset data = run::open_training_data(options, model);
  options.train.steps = options::steps_of_run(options, [&] { return data.sequences_per_epoch(); });
  check_step(step, options);
  run::Progress from = continues && model.checkpoint() != nullptr
                           ? run::read_run_state(*model.checkpoint()).progress
                           : run::Progress();
  if (step <= from.step) {
    const fs::path taken_by =
        fs::exists(options.train.out / "run.toml") ? options.train.out : options.model.from;
    log_line(fmt::format("note: step {} has been taken, so this is what {} did", step, taken_by.string()));
    return describe_step(taken_by, step);
  }
  from.blend = data.continue_from(from.blend, from.sequences_taken);
  for (const std::string& line :
       run::describe_data(data, run::SkipList(options.data.skip, options.train.global_batch)
                                    .advanced_to(options.train.steps, from)
                                    .sequences_taken))
    log_line("data    " + line);
  if (run::has_validation(options)) {
    for (const std::string& line : run::describe_data(run::open_validation_data(options, model)))
      log_line("valid   " + line);
  }
  return describe_batch(step, options, from, data, model);
}

Json describe_step(const fs::path& run_folder, int64_t step) {
  if (!fs::exists(run_folder / "run.toml"))
    refuse("--step needs a run file or a run folder, and {} has no run.toml", run_folder.string());
  const run::Launch launch = launch_of(run_folder, step);
  options::Options options = options::parse_run_file(launch.settings, run_folder / "run.toml", {});
  options.train.out = run_folder;
  check_step(step, options);
  if (options.model.carry == "all" && launch.unix_seconds == 0)
    refuse("step {} was taken before this run branched from {}; inspect that run", step,
           options.model.from.string());

  const hf::ModelSource model = run::open_model(options, newest_checkpoint_of(run_folder));
  data::Dataset data = run::open_training_data(options, model);
  data.continue_from(launch.from.blend, launch.from.sequences_taken);
  return describe_batch(step, options, launch.from, data, model);
}

}  // namespace weft::tools
