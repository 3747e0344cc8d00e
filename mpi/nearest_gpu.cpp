#include "mpi/nearest_gpu.hpp"

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>
#include <utility>

#include "base/error.hpp"
#include "mpi/bootstrap.hpp"
#include "mpi/cores.hpp"

namespace weft {
namespace mpi {
namespace {

using Sights = std::vector<std::vector<GpuInSight>>;

// The square keeps ranks in the order of their GPUs, and never outweighs a distance.
int64_t cost_of(const Sights& seen, size_t rank, size_t index) {
  const int64_t shift = static_cast<int64_t>(index) - static_cast<int64_t>(rank % seen[rank].size());
  return (int64_t{seen[rank][index].distance} << 32) + shift * shift;
}

// The last of a chain of moves: `rank` takes the GPU at `index`, and another takes the place that it leaves.
struct GpuMove {
  int64_t chain_cost = 0;
  size_t rank = 0;
  size_t index = 0;
};

// For each UUID, the cheapest way to place the next rank that adds a user to that GPU alone (Bellman-Ford).
std::map<std::string, GpuMove> cheapest_chains(const Sights& seen, const std::vector<size_t>& chosen) {
  std::map<std::string, GpuMove> chains;
  const auto try_moves = [&](size_t rank, int64_t cost_so_far) {
    bool improved = false;
    for (size_t index = 0; index < seen[rank].size(); ++index) {
      const GpuMove move{cost_so_far + cost_of(seen, rank, index), rank, index};
      GpuMove& best = chains.try_emplace(seen[rank][index].uuid, GpuMove{INT64_MAX}).first->second;
      if (move.chain_cost >= best.chain_cost) continue;
      best = move;
      improved = true;
    }
    return improved;
  };
  for (bool improved = try_moves(chosen.size(), 0); improved;) {
    improved = false;
    for (size_t rank = 0; rank < chosen.size(); ++rank) {
      const auto taken = chains.find(seen[rank][chosen[rank]].uuid);
      if (taken != chains.end())
        improved |= try_moves(rank, taken->second.chain_cost - cost_of(seen, rank, chosen[rank]));
    }
  }
  return chains;
}

}  // namespace

// A minimum-cost flow by successive shortest paths. Taking turns would let an early rank, with no preference,
// take the only GPU that is near a later one.
std::vector<size_t> assign_gpus(const Sights& seen_by_rank) {
  std::vector<size_t> chosen;
  std::map<std::string, int> users;
  for (size_t newcomer = 0; newcomer < seen_by_rank.size(); ++newcomer) {
    WEFT_ASSERT(!seen_by_rank[newcomer].empty());
    const std::map<std::string, GpuMove> chains = cheapest_chains(seen_by_rank, chosen);
    auto [uuid, move] = *std::ranges::min_element(chains, {}, [&](const auto& chain) {
      return std::pair(users[chain.first], chain.second.chain_cost);
    });
    ++users[uuid];
    while (move.rank != newcomer) {
      const size_t left = std::exchange(chosen[move.rank], move.index);
      move = chains.at(seen_by_rank[move.rank][left].uuid);
    }
    chosen.push_back(move.index);
  }
  return chosen;
}

}  // namespace mpi

size_t nearest_gpu(job::Job& job, const std::vector<GpuAddress>& visible) {
  const mpi::Topology topology(mpi::Topology::Parts::cores_and_pci);
  std::ostringstream own;
  for (const GpuAddress& gpu : visible) {
    own << std::quoted(gpu.uuid)
        << topology.distance(mpi::own_cpus(), gpu.pci_domain, gpu.pci_bus, gpu.pci_device);
  }
  mpi::Sights seen_by_rank;
  for (const std::string& text : all_gather_on_node(job, own.str())) {
    std::vector<mpi::GpuInSight>& seen = seen_by_rank.emplace_back();
    std::istringstream words(text);
    for (mpi::GpuInSight gpu; words >> std::quoted(gpu.uuid) >> gpu.distance;) seen.push_back(gpu);
  }
  return mpi::assign_gpus(seen_by_rank)[job.rank_info().local_rank];
}

}  // namespace weft
