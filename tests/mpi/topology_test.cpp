// Cores and GPUs of nodes that hwloc reads from XML.
#include "mpi/topology.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <hwloc.h>

#include <cstdlib>

#include "mpi/cores.hpp"
#include "mpi/nearest_gpu.hpp"
#include "support/scratch.hpp"

namespace weft::mpi {
namespace {

// While it lives, hwloc takes this for the machine. GPU i is on bus i + 1, in the i-th of `gpu_domains`.
class PretendedNode {
 public:
  PretendedNode(const std::string& synthetic, const std::vector<int>& gpu_domains) {
    hwloc_topology_t topology = nullptr;
    hwloc_topology_init(&topology);
    EXPECT_EQ(hwloc_topology_set_synthetic(topology, synthetic.c_str()), 0);
    hwloc_topology_load(topology);
    char* buffer = nullptr;
    int length = 0;
    hwloc_topology_export_xmlbuffer(topology, &buffer, &length, 0);
    std::string xml = buffer;
    hwloc_free_xmlbuffer(topology, buffer);
    hwloc_topology_destroy(topology);

    int bus = 0;
    for (const int domain : gpu_domains) {
      xml.insert(xml.find(fmt::format(R"(<object type="NUMANode" os_index="{}")", domain)),
                 fmt::format(R"(<object type="PCIDev" gp_index="{}" pci_busid="0000:{:02x}:00.0" )"
                             R"(pci_type="0302 [10de:20b0] [10de:134f] a1"/>)",
                             100'000 + bus, bus + 1));
      ++bus;
    }
    setenv("HWLOC_XMLFILE", scratch_.write("node.xml", xml).c_str(), 1);
  }
  ~PretendedNode() { unsetenv("HWLOC_XMLFILE"); }
  PretendedNode(const PretendedNode&) = delete;
  PretendedNode& operator=(const PretendedNode&) = delete;

 private:
  test::Scratch scratch_;
};

cpu_set_t cpu_range(int first, int count) {
  cpu_set_t cpus{};
  for (int cpu = first; cpu < first + count; ++cpu) CPU_SET(cpu, &cpus);
  return cpus;
}

// JUWELS Booster: two sockets of four NUMA domains, each of six cores with two threads.
std::vector<size_t> on_booster(const std::vector<cpu_set_t>& cpus_of_ranks) {
  const PretendedNode node("package:2 numa:4 core:6 pu:2", {3, 1, 7, 5});
  const Topology topology(Topology::Parts::cores_and_pci);
  std::vector<std::vector<GpuInSight>> seen;
  for (const cpu_set_t& cpus : cpus_of_ranks) {
    seen.emplace_back();
    for (int bus = 1; bus <= 4; ++bus)
      seen.back().push_back({std::to_string(bus), topology.distance(cpus, 0, bus, 0)});
  }
  return assign_gpus(seen);
}

TEST(Topology, ranks_with_a_quarter_of_a_booster_node_take_the_gpu_in_it) {
  EXPECT_EQ(on_booster({cpu_range(0, 24), cpu_range(24, 24), cpu_range(48, 24), cpu_range(72, 24)}),
            (std::vector<size_t>{1, 0, 3, 2}));
}

TEST(Topology, ranks_in_domains_without_a_gpu_stay_on_their_socket) {
  EXPECT_EQ(on_booster({cpu_range(48, 12), cpu_range(0, 12)}), (std::vector<size_t>{2, 1}));
}

TEST(Topology, unbound_ranks_take_the_gpus_in_order) {
  EXPECT_EQ(on_booster(std::vector(4, cpu_range(0, 96))), (std::vector<size_t>{0, 1, 2, 3}));
}

TEST(Topology, the_threads_of_a_core_count_once_however_they_are_numbered) {
  const PretendedNode node("package:2 core:2 pu:2(indexes=0,4,2,6,1,5,3,7)", {});
  std::vector<std::string> cores;
  for (const cpu_set_t& core : Topology(Topology::Parts::cores).physical_cores(cpu_range(1, 6))) {
    cores.emplace_back();
    for (int cpu = 0; cpu < 8; ++cpu) cores.back() += CPU_ISSET(cpu, &core) ? std::to_string(cpu) : "";
  }
  EXPECT_EQ(cores, (std::vector<std::string>{"4", "26", "15", "3"}));
}

TEST(Topology, a_process_takes_the_gpu_beside_the_cpu_that_it_is_bound_to) {
  const cpu_set_t before = own_cpus();
  const int cpu = sched_getcpu();
  const cpu_set_t bound = cpu_range(cpu, 1);
  ASSERT_EQ(sched_setaffinity(0, sizeof bound, &bound), 0);
  const PretendedNode node(fmt::format("package:{} numa:1 core:1 pu:1", cpu + 2), {cpu + 1, cpu});
  EXPECT_EQ(nearest_gpu(*job::make_solo_job(), {{"unknown", 0, 9, 0}, {"far", 0, 1, 0}, {"near", 0, 2, 0}}),
            2);
  sched_setaffinity(0, sizeof before, &before);
}

}  // namespace
}  // namespace weft::mpi
