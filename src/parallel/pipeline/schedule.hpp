// Pipeline schedules as data: for each rank, a list of actions. Nothing here needs a rank or a device.
#pragma once

#include <cstdint>
#include <vector>

namespace weft::parallel {

enum class Schedule : uint8_t {
  afab,         // All forwards, then all backwards: Huang et al., "GPipe", 2019.
  one_f_one_b,  // With several chunks, interleaved: Narayanan et al., 2021.
  zb1p,         // Qi et al., "Zero Bubble Pipeline Parallelism", 2024.
  zbv,          // The same paper's V shape, with two chunks.
};

// The layers form ranks·chunks consecutive stages.
struct PipelineShape {
  Schedule schedule = Schedule::one_f_one_b;
  int ranks = 1;
  int chunks = 1;

  int stages() const { return ranks * chunks; }
  bool splits_backward() const { return schedule == Schedule::zb1p || schedule == Schedule::zbv; }
  int stage_of(int rank, int chunk) const;
  int rank_of(int stage) const;
};

struct Action {
  enum class Kind : uint8_t {
    forward,
    backward,         // Both of the next two.
    input_backward,   // B: what the stage before is waiting for.
    weight_backward,  // W: can wait.
  };
  Kind kind = Kind::forward;
  int stage = 0;
  int micro_batch = 0;

  bool operator==(const Action&) const = default;
};

// One list for each rank. Each stage takes the micro-batches in rising order, forwards and backwards.
using Actions = std::vector<std::vector<Action>>;

Actions training_actions(const PipelineShape& shape, int micro_batches);
Actions evaluation_actions(const PipelineShape& shape, int micro_batches);

// What a stage's actions take, and a transfer to or from it, in any one unit.
struct StageDurations {
  int64_t forward = 1, input_backward = 1, weight_backward = 1, transfer = 0;
};

// When each action would start and end. Laid out as the actions are. Fails if the lists would deadlock.
// Without `durations`, every stage has the default ones.
struct Slot {
  int64_t start = 0;
  int64_t end = 0;
};
std::vector<std::vector<Slot>> simulate(const Actions& actions, int stages, int micro_batches,
                                        std::vector<StageDurations> durations = {});

}  // namespace weft::parallel
