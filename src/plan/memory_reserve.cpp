#include "plan/memory_reserve.hpp"

#include <algorithm>

namespace weft::plan {
namespace {

constexpr int64_t kCpuProcessMib = 64;
constexpr int64_t kCublasMib = 128;  // 32 of workspace, and its kernels.

// From NCCL 2.28's source. A channel to a peer has a buffer at each end.
constexpr int64_t kNcclSendMib = 2, kNcclReceiveMib = 10;
constexpr int kNcclNvlinkChannels = 32, kNcclNetworkChannels = 2;
constexpr int64_t kNcclNvlsMib = 256;  // For sums inside the NVSwitch, from Hopper on.

// Adds up what NCCL would allocate for it.
class BudgetedGroup final : public Group {
 public:
  BudgetedGroup(int rank, int size, const GroupUse& use, const Cluster& cluster, int64_t& mib)
      : Group(rank, size),
        channels_(use.most_channels > 0 ? use.most_channels : kNcclNvlinkChannels),
        near_peers_(cluster.ranks_per_node - 1),
        mib_(mib) {
    if (size == 1 || !use.has_collectives) return;
    mib_ += channels_ * (kNcclSendMib + kNcclReceiveMib);
    if (size > 2 && cluster.device.architecture >= 90) mib_ += kNcclNvlsMib;
  }

  void connect(const Peers& peers) override {
    mib_ += kNcclSendMib * channels_to(peers.send_to) + kNcclReceiveMib * channels_to(peers.receive_from);
  }
  Handle all_reduce(const Tensor& /*x*/) override { return {}; }
  Handle reduce_scatter(const Tensor& /*x*/) override { return {}; }
  Handle all_gather(const Tensor& /*x*/) override { return {}; }
  Handle exchange(const std::vector<Transfer>& /*sends*/,
                  const std::vector<Transfer>& /*receives*/) override {
    return {};
  }

 private:
  // As if as many of them as can be were in this node.
  int64_t channels_to(const std::vector<int>& peers) const {
    const int64_t near = std::min(std::ssize(peers), near_peers_);
    return near * channels_ + (std::ssize(peers) - near) * std::min(channels_, kNcclNetworkChannels);
  }

  int channels_;
  int64_t near_peers_;
  int64_t& mib_;
};

int64_t nccl_mib(const Cluster& cluster, const model::DecoderConfig& model, const engine::Layout& layout,
                 int pipeline_rank) {
  int64_t mib = 0;
  parallel::Mesh mesh(
      [&](int /*color*/, int rank, int size, const GroupUse& use) -> std::unique_ptr<Group> {
        return std::make_unique<BudgetedGroup>(rank, size, use, cluster, mib);
      },
      layout.mesh, parallel::rank_at({.pp = pipeline_rank}, layout.mesh));
  engine::open_groups(mesh, model, layout);
  return mib;
}

}  // namespace

int64_t reserve_bytes(const Cluster& cluster, const model::DecoderConfig& model,
                      const engine::Layout& layout) {
  if (cluster.is_cpu()) return kCpuProcessMib << 20;
  // A pipeline's first rank may share a tied weight, and its second has two neighbours.
  const int64_t nccl = std::max(nccl_mib(cluster, model, layout, 0),
                                nccl_mib(cluster, model, layout, std::min(1, layout.mesh.pp - 1)));
  return kCudaContextBytes + ((kCublasMib + nccl) << 20);
}

}  // namespace weft::plan
