#include "plan/search.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <queue>
#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "options/run_file.hpp"
#include "plan/choices.hpp"
#include "plan/memory_floor.hpp"
#include "plan/memory_reserve.hpp"
#include "plan/stage_sizes.hpp"

namespace weft::plan {
namespace {

constexpr int kMostSuggestedRanks = 1 << 15;
// A suggestion need not be the least, so it gives up on a number of ranks after this many dry runs.
constexpr int kSuggestionMisses = 4;
// Layouts this close in speed are tied, since the predictions cannot tell them apart. A tie goes to the one
// that leaves at least this share of a rank's memory more to spare.
constexpr double kTiedSpeed = 0.01;
constexpr double kMemoryThatCounts = 0.01;
// The least memory that would do is taken from dry runs of this many of the likeliest layouts.
constexpr size_t kLeanestTried = 8;

struct Candidate {
  double seconds = 0;
  bool is_played = false;  // Until then, `seconds` is a lower bound.
  int64_t floor_bytes = 0;
  int order = 0;  // In a tie, the plainer layout wins.
  int mesh = 0;
  Variant variant;
  std::shared_ptr<const MemoryEstimate> memory;  // Once it is known to fit.

  bool operator>(const Candidate& other) const {
    return std::pair{seconds, order} > std::pair{other.seconds, other.order};
  }
};

// A lazy branch and bound, fastest first. A candidate passes four tests of rising cost: a bound on its time,
// a bound on its memory, its schedule simulated, and a dry run.
class Search {
 public:
  Search(const PlanRequest& request)
      : request_(request),
        layers_(request.traces, request.cluster),
        options_(with_choices_open(request.options)),
        batch_(options_.train.global_batch),
        meshes_(list_meshes(options_, request.model, request.traces, request.cluster, request.ranks)),
        too_large_(meshes_.size()) {
    for (int mesh = 0; mesh < std::ssize(meshes_); ++mesh) {
      engine::Layout& layout = meshes_[mesh].layout;
      layout.store.trains = request.trains;
      if (!may_hold_its_state(layout)) continue;
      for (const Variant& variant : list_variants(options_, meshes_[mesh], request.cluster)) {
        variant.apply_to(layout);
        queue_.push({.seconds = least_step_seconds(layers_, layout, batch_),
                     .order = static_cast<int>(queue_.size()),
                     .mesh = mesh,
                     .variant = variant});
      }
    }
  }

  std::vector<Plan> best(int64_t count) {
    std::vector<Plan> plans;
    while (std::ssize(plans) < count) {
      std::optional<Candidate> fastest = next_that_fits(INFINITY, request_.cluster.memory_bytes);
      if (!fastest) break;
      plans.push_back(plan_of(leanest_in_tie(*std::move(fastest))));
      taken_.insert(axes_of(plans.back().layout));
    }
    return plans;
  }

  bool finds_any(int misses) {
    misses_left_ = misses;
    return next_that_fits(INFINITY, request_.cluster.memory_bytes).has_value();
  }

  // The least memory that a rank must have for any layout, with the reserve.
  int64_t least_bytes() {
    std::multimap<int64_t, Candidate> by_floor;
    for (; !queue_.empty(); queue_.pop()) {
      const engine::Layout& layout = layout_of(queue_.top());
      by_floor.emplace(floor_bytes(layout) + reserve_of(layout), queue_.top());
      if (by_floor.size() > kLeanestTried) by_floor.erase(std::prev(by_floor.end()));
    }
    int64_t least = INT64_MAX;
    for (const auto& [floor, candidate] : by_floor) {
      if (floor >= least) break;
      const engine::Layout& layout = layout_of(candidate);
      least = std::min(least, estimate_memory(workload(layout)).worst_case_bytes + reserve_of(layout));
    }
    return least;
  }

 private:
  using Axes = std::array<int, 4>;

  static Axes axes_of(const engine::Layout& layout) {
    return {layout.mesh.tp, layout.mesh.cp, layout.mesh.pp, layout.mesh.ep};
  }

  // The candidates of a mesh take turns in its one layout.
  const engine::Layout& layout_of(const Candidate& candidate) {
    engine::Layout& layout = meshes_[candidate.mesh].layout;
    candidate.variant.apply_to(layout);
    return layout;
  }

  int64_t reserve_of(const engine::Layout& layout) const {
    return reserve_bytes(request_.cluster, request_.model, layout);
  }

  // The fastest within both limits. Those that fit a rank but not `most_bytes` are set aside.
  std::optional<Candidate> next_that_fits(double most_seconds, int64_t most_bytes) {
    while (!queue_.empty() && queue_.top().seconds <= most_seconds && misses_left_ > 0) {
      Candidate candidate = queue_.top();
      queue_.pop();
      if (taken_.contains(axes_of(meshes_[candidate.mesh].layout)) ||
          (!candidate.memory && is_known_too_large(candidate)))
        continue;
      const engine::Layout& layout = layout_of(candidate);
      const int64_t reserve = reserve_of(layout);
      const int64_t room = request_.cluster.memory_bytes - reserve;
      if (!candidate.is_played) candidate.floor_bytes = floor_bytes(layout);
      const int64_t floor = candidate.floor_bytes;
      int64_t& excess =
          excess_[{axes_of(layout), layout.decoder.pipeline.schedule, layout.store.zero, layout.micro_batch,
                   layout.decoder.recompute, layout.decoder.sequence_parallel, layout.mesh.ulysses}];
      const int64_t bytes = candidate.memory ? candidate.memory->worst_case_bytes : floor + excess;
      if (floor > room) {
        too_large_[candidate.mesh].push_back(candidate.variant);
      } else if (bytes > room) {
        continue;
      } else if (bytes + reserve > most_bytes) {
        set_aside_.push_back(candidate);
      } else if (candidate.memory) {
        return candidate;
      } else if (!candidate.is_played) {
        candidate.seconds = predict_step(layers_, layout, batch_).seconds.total();
        candidate.is_played = true;
        queue_.push(candidate);
      } else {
        candidate.memory = std::make_shared<const MemoryEstimate>(estimate_memory(workload(layout)));
        excess = candidate.memory->worst_case_bytes - floor;
        if (candidate.memory->worst_case_bytes <= room) {
          queue_.push(candidate);
        } else {
          --misses_left_;
          too_large_[candidate.mesh].push_back(candidate.variant);
        }
      }
    }
    return std::nullopt;
  }

  Candidate leanest_in_tie(Candidate chosen) {
    const double most_seconds = chosen.seconds * (1 + kTiedSpeed);
    const auto margin =
        static_cast<int64_t>(kMemoryThatCounts * static_cast<double>(request_.cluster.memory_bytes)) + 1;
    const auto need = [&] { return chosen.memory->worst_case_bytes + reserve_of(layout_of(chosen)); };
    while (std::optional<Candidate> leaner = next_that_fits(most_seconds, need() - margin))
      set_aside_.push_back(std::exchange(chosen, *std::move(leaner)));
    for (const Candidate& other : std::exchange(set_aside_, {})) queue_.push(other);
    return chosen;
  }

  Workload workload(const engine::Layout& layout) const {
    return {request_.model,
            layout,
            batch_,
            request_.cluster.device,
            request_.options.train.steps,
            request_.trains ? 0 : batch_};
  }

  // An evaluation holds little but the weights.
  int64_t floor_bytes(const engine::Layout& layout) {
    if (request_.trains) return std::ranges::max(memory_floors(request_.traces, workload(layout)));
    const model::LayerSize size = rank_sizes(request_.traces, layout).front();
    const double bytes = size.trained() * static_cast<double>(size_of(layout.store.compute_type)) +
                         size.frozen_bytes + size.frozen_expert_bytes;
    return static_cast<int64_t>(bytes / (layout.store.zero == 3 ? layout.mesh.zero_size : 1));
  }

  // Even when cut as finely as the mesh allows. A pipeline keeps its weights and gradients whole.
  bool may_hold_its_state(const engine::Layout& layout) const {
    const parallel::MeshShape& mesh = layout.mesh;
    const auto memory = static_cast<double>(request_.cluster.memory_bytes);
    const ParameterBytes each(layout.store, request_.cluster.device);
    const double whole = each.weight + each.gradient;
    return !request_.trains ||
           std::ranges::all_of(rank_sizes(request_.traces, layout), [&](const model::LayerSize& size) {
             return (whole + each.optimizer) * (size.dense + size.experts * mesh.ep) / mesh.replicas() <=
                        memory &&
                    (mesh.pp == 1 || whole * size.trained() <= memory);
           });
  }

  bool is_known_too_large(const Candidate& candidate) const {
    const Variant& own = candidate.variant;
    return std::ranges::any_of(too_large_[candidate.mesh], [&](const Variant& other) {
      return own.zero == other.zero && own.zero_size <= other.zero_size &&
             own.micro_batch >= other.micro_batch && own.recompute <= other.recompute;
    });
  }

  Plan plan_of(const Candidate& candidate) {
    const Cluster& cluster = request_.cluster;
    Plan plan{.options = options_, .memory = *candidate.memory};
    plan.options.parallel = meshes_[candidate.mesh].parallel;
    candidate.variant.apply_to(plan.options);
    plan.layout = options::plan_layout(plan.options, request_.model, cluster.nodes(request_.ranks),
                                       hints_of(cluster.kind()));
    plan.options.parallel.dp = plan.layout.mesh.dp;
    plan.time = predict_step(layers_, plan.layout, batch_);
    plan.mfu = plan.tokens_per_second() * request_.traces.flops_per_token(options_.data.seq_len).total() /
               (cluster.flops * request_.ranks / cluster.ranks_per_core);
    plan.reserve_bytes = reserve_bytes(cluster, request_.model, plan.layout);
    return plan;
  }

  PlanRequest request_;
  LayerTimes layers_;
  options::Options options_;
  int64_t batch_;
  std::vector<MeshCandidate> meshes_;
  std::vector<std::vector<Variant>> too_large_;  // For each mesh.
  // How far a dry run came out above its floor. Layouts that differ only in chunks or shard groups are taken
  // to do the same.
  std::map<std::tuple<Axes, parallel::Schedule, int, int64_t, model::Recompute, bool, int>, int64_t> excess_;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue_;
  std::vector<Candidate> set_aside_;
  std::set<Axes> taken_;  // The meshes that have their plan.
  int misses_left_ = INT32_MAX;
};

options::Options with_least_activations(options::Options options) {
  if (!is_held(options, "train.micro_batch")) options::apply_overrides(options, {"train.micro_batch=1"});
  if (!is_held(options, "train.recompute")) options::apply_overrides(options, {"train.recompute=full"});
  return options;
}

bool fits_on(const PlanRequest& request, int ranks) {
  const options::Options lean = with_least_activations(request.options);
  try {
    return Search({lean, request.model, request.traces, request.cluster, ranks, request.trains})
        .finds_any(kSuggestionMisses);
  } catch (const InputError&) {
    return false;  // The held keys rule this number out.
  }
}

// Rounded up to the digit that `format_bytes` ends with, so that the figure is enough.
int64_t bytes_that_fit(const PlanRequest& request) {
  const options::Options lean = with_least_activations(request.options);
  Cluster boundless = request.cluster;
  boundless.memory_bytes = INT64_MAX;
  const auto bytes = static_cast<double>(
      Search({lean, request.model, request.traces, boundless, request.ranks, request.trains}).least_bytes());
  const double tenth = std::pow(1024, std::min(4.0, std::floor(std::log2(bytes) / 10))) / 10;
  return static_cast<int64_t>(std::min(1e18, std::ceil(bytes / tenth) * tenth));
}

// Doubles the ranks until something fits, and then tries the quarters of the last step. 0 if nothing does.
int ranks_that_fit(const PlanRequest& request) {
  const int node = request.cluster.ranks_per_node;
  int ranks = 2 * request.ranks;
  for (; ranks <= kMostSuggestedRanks && !fits_on(request, ranks);) ranks *= 2;
  if (ranks > kMostSuggestedRanks) return 0;
  for (int eighths = 5; eighths < 8; ++eighths) {
    const int fewer = ranks * eighths / 8;
    if (fewer * 8 == ranks * eighths && (fewer < node || fewer % node == 0) && fits_on(request, fewer))
      return fewer;
  }
  return ranks;
}

[[noreturn]] void refuse_for_memory(const PlanRequest& request) {
  const Cluster& cluster = request.cluster;
  std::vector<std::string_view> held;
  std::ranges::copy_if(kChosenKeys, std::back_inserter(held),
                       [&](std::string_view key) { return is_held(request.options, key); });
  const int enough =
      cluster.memory_bytes > reserve_bytes(cluster, request.model, {}) ? ranks_that_fit(request) : 0;
  refuse("no layout is predicted to fit {} of {} ({}){}: the leanest needs {} on each; {}",
         count_of(request.ranks, "rank"), format_bytes(cluster.memory_bytes), cluster.name,
         held.empty() ? ""
                      : fmt::format(", with {} held by the command line{}", fmt::join(held, ", "),
                                    request.options.train.exact ? " or by train.exact" : ""),
         format_bytes(bytes_that_fit(request)),
         enough > 0 ? fmt::format("{} ranks of that size would do", enough)
                    : fmt::format("weft found none on up to {} ranks either, so {}",
                                  format_count(kMostSuggestedRanks),
                                  held.empty() ? "use more memory for each, or a lower data.seq_len"
                                               : "hold fewer keys, or use more memory for each"));
}

}  // namespace

double Plan::tokens_per_second() const {
  return static_cast<double>(options.train.global_batch * layout.decoder.sample_tokens()) /
         time.seconds.total();
}

std::vector<Plan> find_plans(const PlanRequest& request, int64_t count) {
  std::vector<Plan> plans = Search(request).best(count);
  if (plans.empty()) refuse_for_memory(request);
  return plans;
}

Json plan_settings(const Plan& plan, const options::Options& given) {
  options::Options chosen = plan.options;
  options::Options::Parallel& parallel = chosen.parallel;
  // These have good defaults, and are named only if the run would otherwise get another value.
  if (given.parallel.inner_ring > 0 || plan.layout.mesh.inner_ring < plan.layout.mesh.ring())
    parallel.inner_ring = plan.layout.mesh.inner_ring;
  if (given.parallel.zero_size == 0 && parallel.zero_size == plan.layout.mesh.replicas())
    parallel.zero_size = 0;
  const std::vector<int>& layers = plan.layout.decoder.stage_layers;
  if (!given.parallel.stage_layers.empty()) parallel.stage_layers.assign(layers.begin(), layers.end());
  if (given.parallel.tp_plan == "megatron" && parallel.tp_plan == "megatron" &&
      !is_held(given, "parallel.tp_plan"))
    parallel.tp_plan.clear();

  Json settings = Json::object();
  for (const options::Option& option : options::option_table(chosen)) {
    if (option.given() && std::ranges::count(kChosenKeys, option.key) > 0)
      settings.set(option.key, Json::parse(option.text(), option.key));
  }
  return settings;
}

std::vector<std::string> as_overrides(const Json& settings) {
  std::vector<std::string> overrides;
  for (const std::string& key : settings.keys()) {
    const Json value = settings[key];
    overrides.push_back(fmt::format("{}={}", key, value.is_string() ? value.as_string() : value.dump()));
  }
  return overrides;
}

}  // namespace weft::plan
