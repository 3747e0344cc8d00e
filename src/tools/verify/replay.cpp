#include "tools/verify/replay.hpp"

#include <fmt/ranges.h>

#include <cstring>

#include "base/error.hpp"
#include "base/log.hpp"
#include "io/checkpoint/checkpoint_folder.hpp"
#include "io/files.hpp"
#include "io/metrics/metrics.hpp"
#include "run/run_setup.hpp"
#include "run/state/launches.hpp"
#include "run/watch/step_metrics.hpp"

namespace weft::tools {
namespace {

constexpr std::array kComparedFields{"loss", "grad_norm", "gradient_checksum"};

// What a run folder says of its steps. Rank 0 reads it for all, since the run may still be going.
struct Recording {
  std::vector<int64_t> checkpoints;
  int64_t since = 0;  // The steps after this one have the present settings.
  int64_t last_step = 0;
  std::string device;
  std::map<int64_t, Json> rows;  // On rank 0 alone.

  Recording(const std::filesystem::path& folder, job::HostGroup& job) {
    const Json shared = Json::parse(job.broadcast(job.leads() ? read(folder).dump() : ""), folder.string());
    for (const Json& step : shared["checkpoints"].items()) checkpoints.push_back(step.as_int());
    since = shared.get_int("since");
    last_step = shared.get_int("last_step");
    device = shared.get_string("device");
  }

  bool has_checkpoint(int64_t step) const { return std::ranges::count(checkpoints, step) > 0; }

 private:
  Json read(const std::filesystem::path& folder) {
    for (const io::SavedStep& saved : io::CheckpointFolder(folder).list()) checkpoints.push_back(saved.step);
    io::for_each_metrics_row(folder / "metrics.jsonl", [&](const Json& row) {
      if (!row.has("gradient_checksum")) return;
      Json& kept = rows[last_step = row.get_int("step")] = Json::object();
      for (const char* field : kComparedFields) kept.set(field, row[field].dump());
    });
    for (const Json& row : io::read_json_lines(folder / "changes.jsonl")) since = row.get_int("after_step");
    for (const run::Launch& launch : run::read_launches(folder)) device = launch.device;
    Json shared = Json::object().set("checkpoints", Json::array_of(std::exchange(checkpoints, {})));
    return shared.set("since", since).set("last_step", last_step).set("device", device);
  }
};

// None is the run's beginning.
std::optional<int64_t> choose_start(const ReplayRequest& request, const Recording& run) {
  const std::filesystem::path& folder = request.options.train.out;
  std::vector<int64_t> starts = run.checkpoints;
  if (run.since == 0) starts.push_back(0);
  std::erase_if(starts, [&](int64_t step) { return step < run.since || step >= run.last_step; });
  if (starts.empty()) {
    refuse("{} has no steps to replay{}", folder.string(),
           run.last_step > run.since ? fmt::format(": its settings changed after step {}, and it has no "
                                                   "checkpoint between that and its last step",
                                                   run.since)
                                     : "");
  }
  const int64_t start = request.from.value_or(starts.front());
  if (std::ranges::count(starts, start) == 0) {
    std::ranges::sort(starts);
    refuse("--from is {}, but {} can be replayed only from step {}", start, folder.string(),
           fmt::join(starts, ", "));
  }
  return start > 0 ? std::optional(start) : std::nullopt;
}

// A difference must mean a fault, so everything that counts must be as it was.
void check_settings(const ReplayRequest& request, const Recording& run, const run::RunSetup& setup) {
  const io::CheckpointFolder folder(setup.options.train.out);
  run::Settings recorded = run::result_settings(request.recorded, setup.training_data, run.device);
  // Only a checkpoint knows the data's content.
  if (!run.checkpoints.empty() && run.checkpoints.back() > run.since)
    recorded = run::read_run_state(io::CheckpointReader(folder.path_of(run.checkpoints.back()))).settings;
  const std::vector<run::Change> changes = run::changed_settings(recorded, setup.state.settings);
  if (changes.empty()) return;
  refuse("{} was {} and is now {}, so a replay would not have the run's bits", changes.front().key,
         changes.front().before, changes.front().after);
}

std::string difference_in_rows(const Json& recorded, const Json& row) {
  for (const char* field : kComparedFields) {
    if (recorded.get_string(field) != row[field].dump())
      return fmt::format("its {} was {} and is now {}", field, recorded.get_string(field), row[field].dump());
  }
  return {};
}

// A fault in an update shows here at once, and in the metrics perhaps much later.
std::string difference_in_state(const engine::ModelState& state, const io::CheckpointReader& checkpoint) {
  const io::Contents contents = state.contents();
  std::vector<float> own, saved;
  std::string first;
  const auto room_for = [&](const io::PiecePlace& place) {
    for (std::vector<float>* values : {&own, &saved}) values->resize(place.box.size());
    return own.data();
  };
  state.fetch_owned(room_for, [&](const io::PiecePlace& place) {
    const std::string &section = contents.sections[place.section].name,
                      &name = contents.tensors[place.tensor].name;
    checkpoint.source(section).read(name, place.box, saved.data());
    if (first.empty() && std::memcmp(own.data(), saved.data(), own.size() * sizeof(float)) != 0)
      first = fmt::format("its checkpoint has other bits in /{}/{}", section, name);
  });
  return first;
}

}  // namespace

options::Options for_replay(options::Options recorded, int ranks) {
  const options::Options fresh;
  options::Options::Parallel& parallel = recorded.parallel;
  if (const int64_t fixed = parallel.tp * parallel.cp * parallel.ep; ranks % fixed != 0) {
    refuse(
        "the run has tp={}, sp={} and ep={}, which are part of its bits; replay it on a multiple of {} ranks",
        parallel.tp, parallel.cp, parallel.ep, fixed);
  }
  if (ranks % (parallel.tp * parallel.cp * parallel.ep * parallel.pp) != 0) parallel.pp = 1;
  parallel.dp = parallel.zero_size = parallel.chunks = 0;
  parallel.stage_layers.clear();
  if (parallel.pp == 1) parallel.schedule = fresh.parallel.schedule;
  recorded.train.threads = fresh.train.threads;
  recorded.monitor.trace = false;
  return recorded;
}

ReplayResult replay(const ReplayRequest& request, const engine::Machine& machine) {
  job::Job& job = machine.job;
  const io::CheckpointFolder folder(request.options.train.out);
  const Recording run(request.options.train.out, job);
  const std::optional<int64_t> start = choose_start(request, run);
  options::Options options = request.options;
  options.train.allow_changes = true;  // `check_settings` has the last word.
  std::optional<io::CheckpointReader> checkpoint;
  if (start) checkpoint.emplace(folder.path_of(*start));
  run::RunSetup setup(options, machine, std::move(checkpoint));
  check_settings(request, run, setup);

  run::Session session(machine, setup.layout, setup.model, setup.trainer,
                       {.skip = options.data.skip, .loads_moments = setup.loads_moments()});
  if (setup.layout.decoder.takes_pairs) setup.prepare_reference(session);
  run::Progress& progress = setup.state.progress;
  const int64_t first = progress.step + 1;
  const int64_t last = progress.step + std::min(request.most_steps, run.last_step - progress.step);
  if (job.leads()) {
    log_line(fmt::format("replaying steps {} to {} with {}, on {}", first, last,
                         engine::describe(setup.layout), machine.device.description()));
  }
  while (progress.step < last) {
    const engine::StepResult result = session.step(setup.training_data, progress);
    const int64_t step = progress.step;
    if (job.leads() && !run.rows.contains(step))
      refuse("{} has no row for step {}", (options.train.out / "metrics.jsonl").string(), step);
    std::string difference =
        job.leads()
            ? difference_in_rows(run.rows.at(step), run::step_metrics(session.trainer(), step, result, 0, 0))
            : "";
    difference = job.first_message(difference);
    if (difference.empty() && run.has_checkpoint(step)) {
      difference = job.first_message(
          difference_in_state(session.trainer().trained_state(), io::CheckpointReader(folder.path_of(step))));
    }
    if (!difference.empty())
      return {fmt::format("step {} is the first that differs: {}", step, difference), true};
    if (job.leads()) log_line(fmt::format("step {} has the same bits", step));
  }
  return {fmt::format("steps {} to {} have the bits that the run recorded", first, last)};
}

}  // namespace weft::tools
