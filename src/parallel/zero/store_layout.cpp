// ParameterStore: from declarations to buckets, their groups and their memory.
#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.hpp"
#include "parallel/zero/parameter_store.hpp"

namespace weft::parallel {
namespace {

// Elements. Runs of parameters, and parts, start on a cache line in fp32, and on 32 bytes in 16 bits.
constexpr int64_t kAlignment = 16;

using Holders = std::tuple<int, bool, int>;

Holders holders_of(const ParameterSpec& spec) {
  return {spec.placement.shards, spec.placement.partial_gradient, spec.placement.expert_rank};
}

}  // namespace

ParameterStore::ParameterStore(Device& device, Mesh& mesh, const StoreOptions& options)
    : device_(device), mesh_(mesh), options_(options) {}

UnitId ParameterStore::add_unit(int pipeline_rank) {
  units_.push_back({.pipeline_rank = pipeline_rank});
  return static_cast<UnitId>(units_.size()) - 1;
}

ParameterId ParameterStore::declare(UnitId unit, ParameterSpec spec) {
  LocalShape local(spec, mesh_.place().tp, mesh_.shape().tp);
  parameters_.push_back(
      {.spec = std::move(spec), .local = std::move(local), .units = {unit}, .leader = parameter_count()});
  return parameter_count() - 1;
}

void ParameterStore::share(UnitId unit, ParameterId id) { parameters_[id].units.push_back(unit); }

std::vector<std::vector<ParameterId>> ParameterStore::join(std::span<const ParameterId> ids) {
  std::vector<std::vector<ParameterId>> runs;
  for (size_t i = 0; i < ids.size(); ++i) {
    WEFT_ASSERT(i == 0 || ids[i - 1] < ids[i]);
    if (i == 0 || holders_of(spec(ids[i])) != holders_of(spec(ids[i - 1]))) runs.emplace_back();
    runs.back().push_back(ids[i]);
    parameters_[ids[i]].leader = runs.back().front();
  }
  return runs;
}

void ParameterStore::allocate() {
  // Making a group takes all ranks, also those that hold none of the parameters which need it.
  for (const Parameter& parameter : parameters_) {
    const Placement& placement = parameter.spec.placement;
    if (placement.partial_gradient) mesh_.tensor_copies(mesh_.shape().tp / placement.shards);
    if (units_[parameter.units.front()].pipeline_rank != units_[parameter.units.back()].pipeline_rank) {
      mesh_.pipeline_ends();
    }
  }
  assign_buckets();
  for (Bucket& bucket : buckets_) {
    assign_groups(bucket);
    allocate_state(bucket);
  }
}

std::vector<UnitId> ParameterStore::own_users(const Parameter& parameter) const {
  std::vector<UnitId> users = parameter.units;
  std::erase_if(users, [&](UnitId unit) { return units_[unit].pipeline_rank != mesh_.place().pp; });
  return users;
}

std::vector<std::vector<ParameterId>> ParameterStore::own_runs() const {
  std::vector<std::vector<ParameterId>> runs(parameters_.size());
  for (ParameterId id = 0; id < parameter_count(); ++id) {
    const Parameter& parameter = parameters_[id];
    const int holder = parameter.spec.placement.expert_rank;
    if ((holder < 0 || holder == mesh_.ep().rank()) && !own_users(parameter).empty())
      runs[parameter.leader].push_back(id);
  }
  std::erase_if(runs, [](const auto& run) { return run.empty(); });
  return runs;
}

// Parameters share a bucket only if the same units use them and the same ranks hold them. So a tied weight
// has its own, and a bucket is laid out alike on all the ranks that exchange it.
void ParameterStore::assign_buckets() {
  std::map<std::pair<std::vector<UnitId>, Holders>, int> open_buckets;
  for (const std::vector<ParameterId>& run : own_runs()) {
    const Parameter& first = parameters_[run.front()];
    int64_t size = 0;
    for (const ParameterId id : run) size += parameters_[id].local.size();
    int& open = open_buckets.try_emplace({first.units, holders_of(first.spec)}, -1).first->second;
    if (open < 0 || (buckets_[open].size + size) * size_of(DType::fp32) >
                        options_.bucket_bytes_for(mesh_.shape().zero_size)) {
      const std::vector<UnitId> users = own_users(first);
      open = static_cast<int>(buckets_.size());
      buckets_.emplace_back().users = static_cast<int>(users.size());
      for (const UnitId unit : users) units_[unit].buckets.push_back(open);
    }
    Bucket& bucket = buckets_[open];
    bucket.parameters.insert(bucket.parameters.end(), run.begin(), run.end());
    for (const ParameterId id : run) parameters_[id].bucket = open;
    bucket.size += round_up(size, kAlignment);
  }
  // Matrices before vectors: one call then updates each kind, and one clears all the vectors' gradients.
  for (Bucket& bucket : buckets_) {
    std::ranges::sort(bucket.parameters, {}, [&](ParameterId id) {
      return std::tuple{!spec(id).is_matrix(), parameters_[id].leader, id};
    });
    int64_t end = 0;
    for (const ParameterId id : bucket.parameters) {
      Parameter& parameter = parameters_[id];
      const int64_t begin = parameter.leader == id ? round_up(end, kAlignment) : end;
      end = begin + parameter.local.size();
      parameter.place = {begin, end};
    }
  }
}

void ParameterStore::assign_groups(Bucket& bucket) {
  const Parameter& first = parameters_[bucket.parameters.front()];
  bucket.replicas = first.spec.placement.expert_rank >= 0 ? &mesh_.expert_replicas() : &mesh_.replicas();
  const int copies = mesh_.shape().tp / first.spec.placement.shards;
  if (copies > 1 && first.spec.placement.partial_gradient)
    bucket.partners.push_back(&mesh_.tensor_copies(copies));
  if (copies > 1 && !first.spec.placement.partial_gradient) bucket.twins = &mesh_.tensor_copies(copies);
  if (bucket.users < std::ssize(first.units)) bucket.partners.push_back(&mesh_.pipeline_ends());
  bucket.is_owner = bucket.replicas->across->rank() == 0 && mesh_.place().tp % copies == 0 &&
                    units_[first.units.front()].pipeline_rank == mesh_.place().pp;

  const Group& shard = *bucket.replicas->shard;
  bucket.size = round_up(bucket.size, kAlignment * shard.size());
  bucket.zero = shard.size() > 1 ? options_.zero : 0;
  bucket.part = part_of(bucket.size, shard.size(), shard.rank());
  bucket.updated = bucket.zero > 0 ? bucket.part : Range{0, bucket.size};
}

void ParameterStore::allocate_state(Bucket& bucket) {
  const DType type = options_.compute_type;
  const auto fp32 = [&](Purpose purpose) {
    return device_.zeros(DType::fp32, 1, bucket.updated.size(), purpose);
  };
  if (bucket.zero == 3) {
    bucket.updated_weights = device_.zeros(type, 1, bucket.updated.size(), Purpose::weights);
  } else {
    bucket.weights = device_.zeros(type, 1, bucket.size, Purpose::weights);
    bucket.updated_weights = bucket.weights.slice_cols(bucket.updated);
  }
  bucket.state.master = type == DType::fp32 ? bucket.updated_weights : fp32(Purpose::optimizer);
  if (!options_.trains) return;
  if (bucket.zero >= 2) {
    bucket.state.gradient = fp32(Purpose::gradients);
  } else {
    bucket.gradient = device_.zeros(DType::fp32, 1, bucket.size, Purpose::gradients);
    bucket.state.gradient = bucket.gradient.slice_cols(bucket.updated);
  }
  bucket.state.exp_avg = fp32(Purpose::optimizer);
  bucket.state.exp_avg_sq = fp32(Purpose::optimizer);
}

}  // namespace weft::parallel
