#include "plan/choices.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/error.hpp"

namespace weft::plan {
namespace {

constexpr int64_t kMostTensorRanks = 64;
constexpr int64_t kMostRingRanks = 128;
// A shard group of this size has most of the saving, and a fraction of a larger one's latency.
constexpr int kModerateShardGroup = 64;
// Beyond this multiple of the device's hint, a larger micro-batch is no faster.
constexpr int64_t kLargestMicroBatch = 4;
constexpr std::array kRecomputeNames{"none", "selective", "full"};

std::vector<int64_t> divisors_up_to(int64_t number, int64_t most) {
  std::vector<int64_t> divisors{1};
  for (int64_t size = 2; size <= std::min(number, most); ++size) {
    if (number % size == 0) divisors.push_back(size);
  }
  return divisors;
}

bool is_open(const options::Options& options, std::string_view key) {
  return std::ranges::count(kChosenKeys, key) > 0 && !is_held(options, key);
}

class MeshLister {
 public:
  MeshLister(const options::Options& options, const model::DecoderConfig& model, model::LayerTraces& traces,
             const Cluster& cluster, int ranks)
      : given_(options),
        trial_(options),
        model_(model),
        traces_(traces),
        nodes_(cluster.nodes(ranks)),
        hints_(hints_of(cluster.kind())) {}

  std::vector<MeshCandidate> list() {
    options::Options::Parallel& parallel = trial_.parallel;
    const int64_t ranks = std::ssize(nodes_);
    const int64_t most_cp = std::min(kMostRingRanks, given_.data.seq_len / 2);
    each("parallel.tp", parallel.tp, divisors_up_to(ranks, kMostTensorRanks), [&] {
      each("parallel.sp", parallel.cp, divisors_up_to(ranks / parallel.tp, most_cp), [&] {
        each("parallel.ulysses", parallel.ulysses, ulysses_sizes(), [&] { add_pipelines_and_experts(); });
      });
    });
    if (meshes_.empty()) throw InputError(first_refusal_);
    return std::move(meshes_);
  }

 private:
  template <class Value, class Next>
  void each(std::string_view key, Value& place, const std::vector<Value>& values, const Next& next) {
    if (is_held(given_, key)) return next();
    for (const Value& value : values) {
      place = value;
      next();
    }
  }

  // The ring alone, and the largest groups that the heads allow: within a node, if that has room for any.
  std::vector<int64_t> ulysses_sizes() const {
    const options::Options::Parallel& parallel = trial_.parallel;
    const int64_t heads =
        model_.attention_head_divisor() / (model_.head_divisor() % parallel.tp == 0 ? parallel.tp : 1);
    const int64_t largest = std::gcd(heads, parallel.cp);
    const int64_t in_node = std::max<int64_t>(1, std::ranges::count(nodes_, nodes_.front()) / parallel.tp);
    const std::set<int64_t> sizes{1, in_node > 1 ? std::gcd(largest, in_node) : largest};
    return {sizes.begin(), sizes.end()};
  }

  void add_pipelines_and_experts() {
    options::Options::Parallel& parallel = trial_.parallel;
    // Finding the inner ring takes a pass over all ranks, which is needed only once here.
    parallel.inner_ring = given_.parallel.inner_ring;
    const int64_t left = std::ssize(nodes_) / parallel.tp / parallel.cp;
    each("parallel.pp", parallel.pp, divisors_up_to(left, model_.layers()), [&] {
      const int64_t both = std::gcd<int64_t>(left / parallel.pp, std::max(1, model_.experts()));
      each("parallel.ep", parallel.ep, divisors_up_to(both, both), [&] { add_tensor_splits(); });
    });
  }

  // The megatron plan has the least traffic, so another is tried only where that one cannot work.
  void add_tensor_splits() {
    options::Options::Parallel& parallel = trial_.parallel;
    std::vector<std::string> modes{"all_reduce"};
    if (parallel.tp > 1) modes.emplace_back("reduce_scatter");
    each("parallel.tp_plan", parallel.tp_plan,
         {model_.head_divisor() % parallel.tp == 0 ? "megatron" : "mixed"},
         [&] { each("parallel.tp_mode", parallel.tp_mode, modes, [&] { add_schedules(); }); });
  }

  // afab is never better than 1f1b.
  void add_schedules() {
    options::Options::Parallel& parallel = trial_.parallel;
    std::vector<std::string> schedules{"1f1b"};
    if (parallel.pp > 1) schedules.insert(schedules.end(), {"zb1p", "zbv"});
    each("parallel.schedule", parallel.schedule, schedules, [&] {
      std::vector<int64_t> chunks{parallel.schedule == "zbv" ? 2 : 1};
      if (parallel.schedule == "1f1b" && parallel.pp > 1) chunks = {1, 2, 4, 8};
      if (!parallel.stage_layers.empty())
        chunks = {std::max<int64_t>(1, std::ssize(parallel.stage_layers) / parallel.pp)};
      each("parallel.chunks", parallel.chunks, chunks, [&] { add_if_legal(); });
    });
  }

  void add_if_legal() {
    try {
      meshes_.push_back({trial_.parallel, options::plan_layout(trial_, model_, nodes_, hints_, &traces_)});
      meshes_.back().parallel.inner_ring = given_.parallel.inner_ring;
      trial_.parallel.inner_ring = meshes_.back().layout.mesh.inner_ring;
    } catch (const InputError& error) {
      if (first_refusal_.empty()) first_refusal_ = error.what();
    }
  }

  const options::Options& given_;
  options::Options trial_;
  const model::DecoderConfig& model_;
  model::LayerTraces& traces_;
  std::vector<int> nodes_;
  DeviceHints hints_;
  std::vector<MeshCandidate> meshes_;
  std::string first_refusal_;
};

std::vector<int64_t> micro_batch_sizes(const options::Options& options, const parallel::MeshShape& mesh,
                                       const Cluster& cluster) {
  const int64_t share = ceil_div(options.train.global_batch, mesh.dp);
  const int64_t most = std::clamp<int64_t>(
      kLargestMicroBatch * hints_of(cluster.kind()).micro_batch_tokens * mesh.cp / options.data.seq_len, 1,
      share);
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size < 2 * most; size *= 2) {
    // The sequences are dealt evenly, so this is the largest that a pass then has.
    const int64_t dealt = ceil_div(share, ceil_div(share, std::min(size, most)));
    if (sizes.empty() || sizes.back() != dealt) sizes.push_back(dealt);
  }
  return sizes;
}

}  // namespace

bool is_held(const options::Options& options, std::string_view key) {
  return std::ranges::count(options.parallel.held_keys, key) > 0 ||
         (options.train.exact && std::ranges::count(options::kExactKeys, key) > 0);
}

options::Options with_choices_open(options::Options options) {
  for (const options::Option& option : options::option_table(options)) {
    if (is_open(options, option.key)) option.clear();
  }
  return options;
}

std::vector<std::string> replaced_keys(options::Options options) {
  options::Options open = with_choices_open(options);
  const std::vector<options::Option> before = options::option_table(options);
  const std::vector<options::Option> after = options::option_table(open);
  std::vector<std::string> keys;
  for (size_t i = 0; i < before.size(); ++i) {
    if (before[i].text() != after[i].text()) keys.emplace_back(before[i].key);
  }
  return keys;
}

void Variant::apply_to(engine::Layout& layout) const {
  layout.store.zero = zero;
  layout.mesh.zero_size = zero_size;
  layout.micro_batch = micro_batch;
  layout.decoder.recompute = recompute;
}

void Variant::apply_to(options::Options& options) const {
  options.parallel.zero = zero;
  options.parallel.zero_size = zero_size;
  if (options.train.micro_batch == 0) options.train.micro_batch = micro_batch;
  options.train.recompute = kRecomputeNames.at(static_cast<size_t>(recompute));
}

std::vector<MeshCandidate> list_meshes(const options::Options& options, const model::DecoderConfig& model,
                                       model::LayerTraces& traces, const Cluster& cluster, int ranks) {
  return MeshLister(options, model, traces, cluster, ranks).list();
}

std::vector<Variant> list_variants(const options::Options& options, const MeshCandidate& candidate_mesh,
                                   const Cluster& cluster) {
  const engine::Layout& layout = candidate_mesh.layout;
  const parallel::MeshShape& mesh = layout.mesh;
  // Stage 1 gives the bits of stage 0 for less, and in a pipeline the later stages save nothing.
  std::vector<int> stages{mesh.zero_size > 1 ? 1 : 0};
  if (mesh.zero_size > 1 && mesh.pp == 1) stages = {1, 2, 3};
  if (is_held(options, "parallel.zero")) stages = {layout.store.zero};

  std::set<int, std::greater<>> shard_sizes{mesh.zero_size};
  if (!is_held(options, "parallel.zero_size") && stages.front() > 0) {
    for (const int size : {cluster.ranks_per_node / mesh.tp, kModerateShardGroup}) {
      if (size > 1 && mesh.replicas() % size == 0) shard_sizes.insert(size);
    }
  }
  const std::vector<int64_t> micro_batches = is_held(options, "train.micro_batch")
                                                 ? std::vector{layout.micro_batch}
                                                 : micro_batch_sizes(options, mesh, cluster);
  std::vector recomputations{model::Recompute::none, model::Recompute::selective, model::Recompute::full};
  if (is_held(options, "train.recompute")) recomputations = {layout.decoder.recompute};

  std::vector<Variant> variants;
  for (const int zero : stages) {
    for (const int zero_size : shard_sizes) {
      for (const int64_t micro_batch : micro_batches) {
        for (const model::Recompute recompute : recomputations)
          variants.push_back({zero, zero_size, micro_batch, recompute});
      }
    }
  }
  return variants;
}

}  // namespace weft::plan
