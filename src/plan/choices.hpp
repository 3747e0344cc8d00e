// The settings that the planner chooses, and the values that it tries for them.
#pragma once

#include <array>

#include "model/trace/layer_traces.hpp"
#include "plan/cluster.hpp"

namespace weft::plan {

// A run's own values for these count only if they come from the command line, or are part of an exact run.
constexpr auto kChosenKeys = std::to_array<std::string_view>(
    {"parallel.dp", "parallel.tp", "parallel.tp_mode", "parallel.tp_plan", "parallel.sp", "parallel.ulysses",
     "parallel.inner_ring", "parallel.pp", "parallel.schedule", "parallel.chunks", "parallel.stage_layers",
     "parallel.ep", "parallel.zero", "parallel.zero_size", "train.micro_batch", "train.recompute"});

bool is_held(const options::Options& options, std::string_view key);
// The chosen keys that are not held go back to their defaults.
options::Options with_choices_open(options::Options options);
// Those of the run file that this undoes.
std::vector<std::string> replaced_keys(options::Options options);

// The choices that shape the mesh and the stages, which have the size rules.
struct MeshCandidate {
  options::Options::Parallel parallel;
  engine::Layout layout;
};

// The choices that trade memory for time on one mesh.
struct Variant {
  int zero = 0;
  int zero_size = 1;
  int64_t micro_batch = 1;
  model::Recompute recompute = model::Recompute::none;

  void apply_to(engine::Layout& layout) const;
  void apply_to(options::Options& options) const;
};

// All that `plan_layout` accepts. If there is none, it passes on the refusal of the plainest.
std::vector<MeshCandidate> list_meshes(const options::Options& options, const model::DecoderConfig& model,
                                       model::LayerTraces& traces, const Cluster& cluster, int ranks);
std::vector<Variant> list_variants(const options::Options& options, const MeshCandidate& candidate_mesh,
                                   const Cluster& cluster);

}  // namespace weft::plan
