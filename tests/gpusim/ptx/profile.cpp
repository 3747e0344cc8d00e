// The rules of shared-memory banks and global sectors, as docs/internals/testing.md states them.
#include "profile.hpp"

#include <algorithm>

#include "addressing.hpp"
#include "loops.hpp"

namespace weft::gpusim::ptx {
namespace {

constexpr u32 bank_count = 32;
constexpr u32 bank_bytes = 4;

// The lanes are served in groups that ask for at most 128 bytes, and a group takes as many passes as its
// busiest bank has different words. Accesses are aligned, so two wide ones share all their banks or none.
u64 bank_conflicts(const Lanes<u64>& addresses, u32 lanes, u32 size) {
  const u32 width = std::max(size, bank_bytes);
  const u32 group = bank_count * bank_bytes / width;
  u64 conflicts = 0;
  for (u32 first = 0; first < warp_size; first += group) {
    Lanes<u64> seen;
    Lanes<u32> passes{};
    auto end = seen.begin();
    each_lane(lanes & low_bits(all_lanes, group) << first, [&](u32 lane) {
      const u64 cell = addresses[lane] >> std::countr_zero(width);
      u32& of_bank = passes[cell & (group - 1)];
      if (of_bank > 0 && std::find(seen.begin(), end, cell) != end) return;
      *end++ = cell;
      ++of_bank;
    });
    conflicts += std::max(std::ranges::max(passes), 1U) - 1;
  }
  return conflicts;
}

// The bytes that a warp's lanes ask of global memory in one instruction.
class Sectors {
 public:
  // An aligned access lies within one sector.
  void add(u64 address, u32 size) {
    if (size == 0) return;
    u32 index = count_;
    while (index > 0 && numbers_[index - 1] != address / sector_bytes) --index;
    if (index == 0) index = ++count_;
    numbers_[index - 1] = address / sector_bytes;
    masks_[index - 1] |= low_bits(all_lanes, size) << address % sector_bytes;
  }

  void charge(Traffic& traffic, bool reads, bool writes) const {
    u64 bytes = 0;
    for (u32 i = 0; i < count_; ++i) bytes += std::popcount(masks_[i]);
    if (reads) traffic += {.read_bytes = bytes, .read_sectors = count_};
    if (writes) traffic += {.written_bytes = bytes, .written_sectors = count_};
    traffic.excess_sectors += count_ - (bytes + sector_bytes - 1) / sector_bytes;
  }

 private:
  Lanes<u64> numbers_{};
  Lanes<u32> masks_{};  // a bit for each byte
  u32 count_ = 0;
};

void add_access(Traffic& traffic, const Warp& warp, const Instruction& in, u32 lanes) {
  if (in.work == Work::matrix_load || in.work == Work::matrix_store) lanes = matrix_row_lanes(in);
  Lanes<u64> addresses;
  generic_addresses(warp, in, addresses);
  u32 shared_lanes = 0;
  Sectors sectors;
  each_lane(lanes, [&](u32 lane) {
    const auto space = static_cast<Space>(addresses[lane] >> window_shift);
    if (space == Space::shared) shared_lanes |= 1U << lane;
    if (space == Space::global || in.space == Space::global) sectors.add(addresses[lane], in.bytes);
    if (in.work == Work::copy)
      sectors.add(warp.get(in.source(1), lane) + in.displacements[1], copy_source_bytes(warp, in, lane));
  });
  if (shared_lanes != 0) traffic.bank_conflicts += bank_conflicts(addresses, shared_lanes, in.bytes);
  sectors.charge(traffic, in.work != Work::store, in.work == Work::store || in.work == Work::atomic);
}

}  // namespace

void add_execution(Tally& tally, const Warp& warp, const Instruction& in, u32 lanes) {
  ++tally.executions;
  if (in.work == Work::fma) {
    tally.multiply_adds += std::popcount(lanes);
  } else if (in.work == Work::mma) {
    tally.multiply_adds += u64{16} * 8 * 8 * in.mode;
  } else if (in.work == Work::wgmma) {
    tally.multiply_adds +=
        u64{16} * warp_size * warp.block->launch->kernel.wgmmas[in.target].accumulators.size();
  } else if (in.work != Work::other && in.work != Work::bulk_load && in.space != Space::parameter) {
    add_access(tally.traffic, warp, in, lanes);
  }
}

void add_bulk_traffic(Tally& tally, u64 address, u32 size, Access access) {
  const u64 sectors = (address + size - 1) / sector_bytes - address / sector_bytes + 1;
  if (access != Access::write) tally.traffic += {.read_bytes = size, .read_sectors = sectors};
  if (access != Access::read) tally.traffic += {.written_bytes = size, .written_sectors = sectors};
}

Profile summarise(const Kernel& kernel, std::span<const Tally> tallies) {
  struct Nest {
    u32 instructions = 0;
    u64 multiply_adds = 0;
    bool has_mma = false;
  };
  const std::vector<u32> nest_of = loop_nests(kernel);
  std::vector<Nest> nests(kernel.code.size());
  Profile profile;
  u64 multiply_adds = 0;
  for (u32 pc = 0; pc < tallies.size(); ++pc) {
    Nest& nest = nests[nest_of[pc]];
    ++nest.instructions;
    nest.multiply_adds += tallies[pc].multiply_adds;
    // A wgmma's operands are loaded by another warp, in a loop of its own.
    const Work work = kernel.code[pc].work;
    if (work == Work::mma || work == Work::wgmma || (work == Work::bulk_load && !kernel.wgmmas.empty()))
      nest.has_mma = true;
    multiply_adds += tallies[pc].multiply_adds;
    profile.traffic += tallies[pc].traffic;
  }
  for (u32 pc = 0; pc < tallies.size(); ++pc) {
    const Tally& tally = tallies[pc];
    const Nest& nest = nests[nest_of[pc]];
    const bool inner = nest.instructions > 1 && (nest.has_mma || 10 * nest.multiply_adds >= multiply_adds);
    if (inner) profile.inner_loop_read_bytes += tally.traffic.read_bytes;
    if (tally.traffic.bank_conflicts + tally.traffic.excess_sectors == 0) continue;
    const Instruction& in = kernel.code[pc];
    profile.findings.push_back({in.line, std::string(in.text), tally.executions, tally.traffic, inner});
  }
  return profile;
}

}  // namespace weft::gpusim::ptx
