// The predicted time of each pipeline stage for one micro-batch: the price of its layers' traced calls.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "model/trace/layer_traces.hpp"
#include "plan/operation_time.hpp"

namespace weft::plan {

// The three kinds of action in a schedule. Recomputation is part of the second, and so is wgrad unless the
// schedule defers it.
struct PassTimes {
  Seconds forward, input_backward, weight_backward;

  Seconds all() const;
  void add(const PassTimes& other, double times = 1);
};

// Serves one sequence length on one number of ranks, and remembers its prices.
class LayerTimes {
 public:
  LayerTimes(model::LayerTraces& its_traces, const Cluster& its_cluster)
      : traces(its_traces), cluster(its_cluster) {}

  // `tokens` is one cp rank's part of the micro-batch. Every sequence counts as one document, and routing as
  // even.
  std::vector<PassTimes> by_stage(const engine::Layout& layout, double tokens);

  model::LayerTraces& traces;
  const Cluster& cluster;

 private:
  // As if the layout had this cp and this ep.
  const std::vector<PassTimes>& by_kind(const engine::Layout& layout, int cp, int ep, double tokens);

  std::map<std::tuple<const model::LayerTrace*, int, double>, std::vector<PassTimes>> priced_;
};

}  // namespace weft::plan
