// Finds the fastest layouts that fit, by predictions alone.
#pragma once

#include "plan/memory_estimate.hpp"
#include "plan/step_time.hpp"

namespace weft::plan {

constexpr int kMostPlannedRanks = 1 << 20;

struct Plan {
  options::Options options;  // The run's, with every choice made.
  engine::Layout layout;
  StepPrediction time;
  MemoryEstimate memory;
  int64_t reserve_bytes = 0;
  double mfu = 0;

  double tokens_per_second() const;
};

struct PlanRequest {
  const options::Options& options;  // With train.precision and train.global_batch.
  const model::DecoderConfig& model;
  model::LayerTraces& traces;  // Of that model.
  const Cluster& cluster;
  int ranks = 1;
  bool trains = true;  // Otherwise only an evaluation has to fit.
};

// Best first: up to `count` meshes, each with the best of the other choices. Among those of nearly one speed,
// the best has the most memory to spare. If none fits, it refuses and says how much memory, or how many
// ranks, would.
std::vector<Plan> find_plans(const PlanRequest& request, int64_t count);

// The keys and values that turn the run as it was `given` into the plan, whatever its file says.
Json plan_settings(const Plan& plan, const options::Options& given);
// "parallel.tp=2" and so on, as `read_run_file` takes them.
std::vector<std::string> as_overrides(const Json& settings);

}  // namespace weft::plan
