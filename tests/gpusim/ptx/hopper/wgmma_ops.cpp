// wgmma. The four warps meet, and the last to come multiplies for all. The product is thus there at once, and
// until its wait both its registers and its shared memory are watched.
#include <algorithm>

#include "addressing.hpp"
#include "hopper/state.hpp"
#include "hopper/tracking.hpp"
#include "hopper/wgmma_product.hpp"
#include "statement.hpp"

namespace weft::gpusim::ptx {
namespace {

constexpr u32 strip_chunks = sizeof(Strip) / chunk_bytes;

// A's descriptor is a zero if A lies in registers.
enum WgmmaSource : u8 { a_descriptor, b_descriptor, keeps_sums };

// The offset in shared memory of each line of each strip.
void find_lines(const Origin& origin, u64 descriptor, bool k_major, std::span<u32> offsets) {
  const auto field = [descriptor](u32 shift) -> u32 {
    return low_bits(descriptor >> shift, 14) * chunk_bytes;
  };
  const u32 start = field(0);
  const u32 leading = field(16);
  const u32 stride = field(32);
  if (low_bits(descriptor >> 49U, 3) != 0) origin.blame("a descriptor's base offset is not simulated");
  const u32 width = std::array{chunk_bytes, 128U, 64U, 32U}[descriptor >> 62U];
  const u32 across_shift = std::countr_zero(width / chunk_bytes);
  for (u32 strip = 0; strip < offsets.size() / strip_chunks; ++strip) {
    for (u32 half = 0; half < 2; ++half) {
      u32 core = start;
      if (width == chunk_bytes) {
        core += strip * stride + half * leading;
      } else if (k_major) {
        core += strip * stride + half * chunk_bytes;
      } else {
        core += (strip >> across_shift) * leading + (strip * chunk_bytes & (width - 1)) + half * stride;
      }
      u32* const lines = &offsets[strip * strip_chunks + half * 8];
      for (u32 line = 0; line < 8; ++line) lines[line] = swizzled(core + line * width, width);
    }
  }
}

void gather_lines(Warp& warp, const Instruction& in, std::span<const u32> offsets, Strip* strips) {
  s32 lowest = offsets[0];
  s32 highest = lowest;
  for (const s32 offset : offsets) lowest = std::min(lowest, offset), highest = std::max(highest, offset);
  const u64 address = window(Space::shared) + (warp.block->rank << rank_shift) + lowest;
  Region region;
  locate_range(warp, in, 0,
               {Space::shared, Access::read, address, highest - lowest + chunk_bytes, chunk_bytes}, region);
  const std::byte* const shared = warp.block->shared.bytes();
  auto* const lines = reinterpret_cast<std::byte*>(strips);
  for (std::size_t i = 0; i < offsets.size(); ++i)
    std::memcpy(lines + i * chunk_bytes, shared + offsets[i], chunk_bytes);
}

void start_using_wgmma_registers(const Warp& warp) {
  if (!warp.tracked->wgmma_registers.empty()) return;
  const u32 words = warp.block->launch->kernel.wgmma_words;
  warp.tracked->wgmma_registers.resize(words / warp_size);
  std::memset(warp.registers, poison_byte, words * sizeof(u32));
}

void claim_registers(const Warp& warp, const Instruction& in, const Wgmma& form, u32 time) {
  const u32 fences = warp.tracked->wgmma_fences;
  if (fences == 0) fault(warp, in, 0, "missing wgmma.fence: none precedes the warp's first wgmma");
  WgmmaRegister* const states = warp.tracked->wgmma_registers.data();
  for (const Operand& operand : form.accumulators) {
    WgmmaRegister& state = states[operand.offset / warp_size];
    if (state.used_after == fences)
      fault(warp, in, 0, "missing wgmma.fence: an accumulator has been used since the last one");
    state.accumulates_at = state.read_at = time;
  }
  for (const Operand& operand : form.a) {
    if (operand.constant) continue;
    WgmmaRegister& state = states[operand.offset / warp_size];
    if (state.written_after == fences)
      fault(warp, in, 0, "missing wgmma.fence: a register of A has been written since the last one");
    state.read_at = time;
  }
}

// The same in all 128 threads.
u64 uniform_source(std::span<const TrackedWarp> warps, const Instruction& in, WgmmaSource source) {
  const u64 value = warps[0].warp->get(in.source(source), 0);
  for (const TrackedWarp& each : warps) {
    if (each.warp->get(in.source(source), 0) != value ||
        each.warp->lanes_like(in.source(source), 0) != all_lanes)
      fault(*each.warp, in, 0, "the threads of a warpgroup disagree on a wgmma's descriptors or scale-d");
  }
  return value;
}

void multiply_for_warpgroup(Warp& warp, const Instruction& in, u32 index) {
  TrackedBlock& block = *warp.block->tracked;
  Launch& launch = *warp.block->launch;
  Ordering& ordering = ordering_of(warp);
  const Wgmma& form = launch.kernel.wgmmas[in.target];
  const Origin origin{&warp, &in, 0};
  const std::span<const TrackedWarp> warps(&block.warps[index * warpgroup_warps], warpgroup_warps);
  Event& event = block.warpgroups[index].last_wgmma;
  event = ordering.next_event(event.agent == no_agent ? ordering.new_agent() : event.agent);
  ++launch.counts.wgmma;

  std::array<Strip, 8> a;
  std::array<Strip, most_strips> b;
  WgmmaProduct product{form, in.source_type, a, std::span(b).first(form.accumulators.size() / 4),
                       (form.negates ? -1.0F : 1.0F) * (launch.config.miscompiled ? 0.5F : 1.0F)};
  std::array<Threads, warpgroup_warps> threads;
  for (u32 w = 0; w < warpgroup_warps; ++w) {
    claim_registers(*warps[w].warp, in, form, event.time);
    threads[w] = threads_of(*warps[w].warp, all_lanes);
    product.registers[w] = warps[w].warp->registers;
  }

  // Every warp reads all of B, but only its own 16 rows of A.
  std::array<u32, most_strips * strip_chunks> offsets;
  const std::span b_offsets = std::span(offsets).first(product.b.size() * strip_chunks);
  find_lines(origin, uniform_source(warps, in, b_descriptor), form.b_is_k_major, b_offsets);
  gather_lines(warp, in, b_offsets, b.data());
  report_conflict(origin, Touch::wgmma_read, block.log.add_wgmma_read(threads, index, event, b_offsets));
  const std::span a_offsets = std::span(offsets).first(a.size() * strip_chunks);
  if (form.a.empty()) {
    find_lines(origin, uniform_source(warps, in, a_descriptor), form.a_is_k_major, a_offsets);
    gather_lines(warp, in, a_offsets, a.data());
  }
  for (u32 w = 0; w < warpgroup_warps; ++w) {
    if (form.a.empty()) {
      const std::span own_rows = a_offsets.subspan(2 * w * strip_chunks, 2 * strip_chunks);
      report_conflict({warps[w].warp, &in, 0}, Touch::wgmma_read,
                      block.log.add_wgmma_read({&threads[w], 1}, index, event, own_rows));
    }
    // A register holds a K-major core matrix.
    for (u32 r = 0; r < form.a.size(); ++r)
      std::memcpy(&a[2 * w + r % 2].lines[r / 2 * 8], warps[w].warp->words(form.a[r]), sizeof(Lanes<u32>));
  }

  if (uniform_source(warps, in, keeps_sums) == 0) {
    for (u32* registers : product.registers) {
      for (const Operand& sum : form.accumulators) std::fill_n(registers + sum.offset, warp_size, 0);
    }
  }
  accumulate(product);
}

void issue_wgmma(Warp& warp, const Instruction& in, u32 lanes) {
  TrackedWarp& own = *warp.tracked;
  const u32 index = warp.index / warpgroup_warps;
  Warpgroup& group = warp.block->tracked->warpgroups[index];
  if (own.wgmmas_issued == own.wgmmas_passed) {
    if (lanes != all_lanes) fault(warp, in, std::countr_zero(lanes), "wgmma needs all 32 lanes");
    if (group.arrived_warps++ > 0 && group.next != &in)
      fault(warp, in, 0, "the warps of a warpgroup are at different wgmmas");
    group.next = &in;
    ++own.wgmmas_issued;
    if (group.arrived_warps == warpgroup_warps) {
      multiply_for_warpgroup(warp, in, index);
      group.arrived_warps = 0;
      ++group.wgmmas;
    }
  }
  own.wgmmas_passed = group.wgmmas;
  if (own.wgmmas_passed != own.wgmmas_issued) warp.outcome = Outcome::stalls;
}

// The fence and the wait also order the warp's lanes. Kernels rely on that, since they let one lane release a
// buffer after the wait.
void fence_wgmma(Warp& warp, const Instruction&, u32 lanes) {
  start_using_wgmma_registers(warp);
  ++warp.tracked->wgmma_fences;
  ordering_of(warp).synchronise(threads_of(warp, lanes));
}

void commit_wgmmas(Warp& warp, const Instruction&, u32) {
  warp.tracked->wgmma_groups.push_back(
      warp.block->tracked->warpgroups[warp.index / warpgroup_warps].last_wgmma.time);
}

// `target` groups may stay pending. One warp's wait frees the shared memory for the whole warpgroup, as
// CUTLASS's pipelines assume.
void wait_for_wgmmas(Warp& warp, const Instruction& in, u32 lanes) {
  TrackedWarp& own = *warp.tracked;
  ordering_of(warp).synchronise(threads_of(warp, lanes));
  if (own.wgmma_groups.size() <= in.target) return;
  const auto pending = own.wgmma_groups.end() - in.target;
  own.wgmmas_awaited_until = pending[-1];
  own.wgmma_groups.erase(own.wgmma_groups.begin(), pending);
  const Agent agent = warp.block->tracked->warpgroups[warp.index / warpgroup_warps].last_wgmma.agent;
  if (agent != no_agent) ordering_of(warp).learn(threads_of(warp, lanes), {agent, own.wgmmas_awaited_until});
}

bool take_flag(Statement& s, s64 off, s64 on) {
  const auto value = static_cast<s64>(s.immediate());
  s.require(value == off || value == on);
  return value == on;
}

void decode_wgmma_product(Statement& s) {
  Instruction& in = s.in;
  Wgmma form{.accumulators = s.register_list()};
  const u32 columns = 2 * form.accumulators.size();
  form.is_e4m3 = s.take("e4m3");
  s.require(columns > 0 && columns % 8 == 0 && columns <= 8 * most_strips &&
            s.take("m64n" + std::to_string(columns) + (form.is_e4m3 ? "k32" : "k16")));
  s.require(std::ranges::none_of(form.accumulators, &Operand::constant) && s.take_type() == f32);
  in.source_type = form.is_e4m3 ? bf16 : s.take_type();
  s.require(form.is_e4m3
                ? s.take("e4m3")
                : (in.source_type == bf16 || in.source_type == f16) && s.take_type() == in.source_type);
  if (s.upcoming() != nullptr && s.upcoming()->kind == Argument::list) {
    form.a = s.register_list();
    s.require(form.a.size() == 4);
    s.add_source(s.builder.constant(0, Width::pair));
  } else {
    s.sources(1, b64);
  }
  s.sources(1, b64);
  s.sources(1, pred);
  for (u32 operand = 0; operand < 2; ++operand) form.negates ^= take_flag(s, 1, -1);
  if (form.a.empty() && !form.is_e4m3) form.a_is_k_major = take_flag(s, 1, 0);
  if (!form.is_e4m3) form.b_is_k_major = take_flag(s, 1, 0);
  in.target = s.builder.kernel.wgmmas.size();
  s.builder.kernel.wgmmas.push_back(std::move(form));
  in.work = Work::wgmma;
  in.run = vectorised<issue_wgmma>();
}

}  // namespace

void track_registers(Warp& warp, const Instruction& in, u32 lanes) {
  TrackedWarp& own = *warp.tracked;
  start_using_wgmma_registers(warp);
  for (u32 i = 0; i < in.operand_count; ++i) {
    const Operand& operand = in.operands[i];
    if (operand.constant || operand.offset / warp_size >= own.wgmma_registers.size()) continue;
    WgmmaRegister& state = own.wgmma_registers[operand.offset / warp_size];
    const bool writes = i < in.destinations;
    if (state.accumulates_at > own.wgmmas_awaited_until)
      fault(warp, in, std::countr_zero(lanes),
            "access before wgmma wait: a register is the accumulator of a wgmma in flight");
    if (writes && state.read_at > own.wgmmas_awaited_until)
      fault(warp, in, std::countr_zero(lanes),
            "operand changed before wgmma wait: a register is part of its A");
    state.used_after = own.wgmma_fences;
    if (writes) state.written_after = own.wgmma_fences;
  }
}

bool decode_wgmma(Statement& s) {
  if (s.name != "wgmma") return false;
  s.require(s.take("sync") && s.take("aligned"));
  s.builder.kernel.needs_tracking = true;
  if (s.take("mma_async")) {
    decode_wgmma_product(s);
    s.gather_warp(Flow::stalling);
    return true;
  }
  s.in.run = std::array{fence_wgmma, commit_wgmmas, wait_for_wgmmas}.at(
      s.take_one({"fence", "commit_group", "wait_group"}));
  if (s.in.run == wait_for_wgmmas) s.in.target = s.immediate();
  s.gather_warp(Flow::collective);
  return true;
}

}  // namespace weft::gpusim::ptx
