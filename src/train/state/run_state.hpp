// What a resume needs besides the tensors: state.json in a checkpoint.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "io/json.hpp"
#include "io/weights/checkpoint.hpp"
#include "train/data/mixture_order.hpp"
#include "train/loss_scaler.hpp"

namespace weft {

struct Progress {
  int64_t step = 0;  // The last one done.
  int64_t updates = 0;
  int64_t windows_taken = 0;
  int64_t batches_skipped = 0;  // By data.skip. Their windows count as taken.
  int64_t bad_steps_in_a_row = 0;
  LossScaler scaler;
  bool owes_validation = false;  // That of `step`, which gave way to a signal.
  MixtureState mixture;
  int64_t last_unmarked_step = 0;  // The last one saved by a release whose exports have no marker.
};

// As SkipList's, for a single use.
void pass_over_skipped(const Options& options, Progress& progress);
Progress advanced_to(int64_t step, const Options& options, Progress progress);

Json json_of(const MixtureState& mixture);
// Null, as earlier releases left it, gives a state with no sources.
MixtureState read_mixture_state(const Json& json);

// A setting that affects the result.
struct Setting {
  std::string text;  // As the user would write it.
  // If two settings have one that is equal, they are the same whatever their texts. So a file may be moved.
  std::string identity;
};
using Settings = std::map<std::string, Setting>;

struct RunState {
  Progress progress;
  std::string precision;
  int64_t total_steps = 0;
  Settings settings;
};

constexpr const char* kStateDocument = "state.json";

std::string format_run_state(const RunState& state);
RunState read_run_state(const CheckpointReader& checkpoint);

}  // namespace weft
