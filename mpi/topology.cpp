#include "mpi/topology.hpp"

#include <hwloc.h>

#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace weft::mpi {
namespace {

void check_hwloc(int status) {
  if (status != 0) fail("hwloc cannot read this node's topology: {}", std::generic_category().message(errno));
}

hwloc_topology_t new_topology() {
  hwloc_topology_t topology = nullptr;
  check_hwloc(hwloc_topology_init(&topology));
  return topology;
}

std::vector<hwloc_obj_t> threads_in(hwloc_topology_t topology, const cpu_set_t& cpus) {
  std::vector<hwloc_obj_t> threads;
  for (hwloc_obj_t thread = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, 0); thread != nullptr;
       thread = thread->next_cousin) {
    if (CPU_ISSET(thread->os_index, &cpus)) threads.push_back(thread);
  }
  return threads;
}

}  // namespace

Topology::Topology(Parts parts) : hwloc_(new_topology(), hwloc_topology_destroy) {
  // A GPU may lie beside cores that Slurm keeps from this task.
  check_hwloc(hwloc_topology_set_flags(hwloc_.get(), HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED));
  // That component would move this thread to every CPU in turn, to learn nothing that weft needs.
  hwloc_topology_set_components(hwloc_.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if (parts == Parts::cores_and_pci)
    check_hwloc(
        hwloc_topology_set_type_filter(hwloc_.get(), HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL));
  check_hwloc(hwloc_topology_load(hwloc_.get()));
}

std::vector<cpu_set_t> Topology::physical_cores(const cpu_set_t& cpus) const {
  std::vector<cpu_set_t> cores;
  hwloc_obj_t previous = nullptr;
  for (hwloc_obj_t thread : threads_in(hwloc_.get(), cpus)) {
    hwloc_obj_t core = hwloc_get_ancestor_obj_by_type(hwloc_.get(), HWLOC_OBJ_CORE, thread);
    // Some sandboxes show CPUs and no cores.
    if (core == nullptr || core != previous) cores.emplace_back();
    CPU_SET(thread->os_index, &cores.back());
    previous = core;
  }
  return cores;
}

int Topology::distance(const cpu_set_t& cpus, int pci_domain, int pci_bus, int pci_device) const {
  constexpr int kWholeNode = 1000;
  hwloc_obj_t device = hwloc_get_pcidev_by_busid(hwloc_.get(), pci_domain, pci_bus, pci_device, 0);
  const std::vector<hwloc_obj_t> threads = threads_in(hwloc_.get(), cpus);
  if (device == nullptr || threads.empty()) return kWholeNode;
  int64_t sum = 0;
  for (hwloc_obj_t thread : threads) {
    hwloc_obj_t part = hwloc_get_non_io_ancestor_obj(hwloc_.get(), device);
    while (hwloc_bitmap_isset(part->cpuset, thread->os_index) == 0) part = part->parent;
    sum += hwloc_bitmap_weight(part->cpuset);
  }
  return static_cast<int>(kWholeNode * sum / std::ssize(threads) /
                          hwloc_get_nbobjs_by_type(hwloc_.get(), HWLOC_OBJ_PU));
}

}  // namespace weft::mpi
