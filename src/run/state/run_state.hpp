// What a resume needs besides the tensors: state.json in a checkpoint.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "base/json.hpp"
#include "data/sampling/blend_order.hpp"
#include "engine/trainer_config.hpp"
#include "io/checkpoint/checkpoint.hpp"
#include "options/options.hpp"

namespace weft::run {

struct Progress : engine::TrainerState {
  int64_t sequences_taken = 0;
  int64_t batches_skipped = 0;   // By data.skip. Their sequences count as taken.
  bool owes_validation = false;  // That of `step`, which gave way to a signal.
  data::BlendState blend;
  int64_t last_unmarked_step = 0;  // The last one saved by a release whose exports have no marker.
  int64_t tokens_seen = 0;
  int64_t best_step = 0;  // With checkpoint.keep_best, that of the lowest validation loss. 0 for none.
  double best_loss = 0;
  std::string best_by;  // A digest of what was validated.
};

Json json_of(const data::BlendState& blend);
// Null, as earlier releases left it, gives a state with no sources.
data::BlendState read_blend_state(const Json& json);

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
RunState read_run_state(const io::CheckpointReader& checkpoint);

}  // namespace weft::run
