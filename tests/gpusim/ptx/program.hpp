// A decoded kernel: what the decoder makes and the scheduler runs.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "interpreter.hpp"

namespace weft::gpusim::ptx {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s32 = std::int32_t;
using s64 = std::int64_t;
using u128 = __uint128_t;
using s128 = __int128_t;

constexpr u32 warp_size = 32;
constexpr u32 warpgroup_warps = 4;
constexpr u32 all_lanes = ~0U;
constexpr int poison_byte = 0xFF;  // a NaN in every floating-point format

// Each space but the global one has a window of generic addresses, at its number times 2^48.
enum class Space : u8 { global, shared, local, parameter, constant, generic };
constexpr int window_shift = 48;
constexpr u64 window(Space space) { return static_cast<u64>(space) << window_shift; }

// Shared addresses are 32-bit offsets into their window. All other addresses are always generic. As on a
// card, they start after a reserved KiB, and their top byte is the block's rank in its cluster.
constexpr u32 shared_start = 1024;
constexpr u32 rank_shift = 24;
constexpr u32 rank_of(u32 shared_address) { return shared_address >> rank_shift; }
constexpr u32 offset_of(u32 shared_address) { return shared_address & ((1U << rank_shift) - 1); }

struct Type {
  enum Kind : u8 { untyped, unsigned_integer, signed_integer, ieee, bfloat, predicate };
  Kind kind = untyped;
  u8 bits = 0;   // of one element
  u8 count = 1;  // 2 for f16x2 and bf16x2

  [[nodiscard]] constexpr bool is_float() const { return kind == ieee || kind == bfloat; }
  [[nodiscard]] constexpr bool is_signed() const { return kind == signed_integer; }
  [[nodiscard]] constexpr u32 total_bits() const { return u32{bits} * count; }
  bool operator==(const Type&) const = default;
};
constexpr Type b32{Type::untyped, 32};
constexpr Type b64{Type::untyped, 64};
constexpr Type f16{Type::ieee, 16};
constexpr Type f32{Type::ieee, 32};
constexpr Type f64{Type::ieee, 64};
constexpr Type bf16{Type::bfloat, 16};
constexpr Type pred{Type::predicate, 1};

// A predicate is one word with a bit for each lane. Other registers are 32 lanes of 32 or 64 bits;
// the bits above a narrower value mean nothing.
enum class Width : u8 { bit, word, pair };
constexpr Width width_of(Type type) {
  if (type.kind == Type::predicate) return Width::bit;
  return type.bits == 64 ? Width::pair : Width::word;
}
constexpr u32 words_in(Width width) { return width == Width::bit ? 1 : warp_size * static_cast<u32>(width); }

struct Operand {
  u32 offset = 0;  // in words; until registers are placed, the register's number
  Width width = Width::word;
  bool constant = true;  // lies in the kernel's constants, not in the warp's registers
  bool negated = false;  // predicates only
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, u32 lanes);
using Inputs = std::array<u64, 4>;
// One lane's work. Several destinations take successive fields of the result, lowest first.
using Scalar = u128 (*)(const Instruction&, const Inputs&);

enum class Flow : u8 {
  plain,
  branch,
  indexed_branch,
  exit,
  yielding,    // may end the lanes' turn: see Outcome
  collective,  // waits for the lanes that its last operand names
  stalling,    // both of those
  warp_barrier,
  block_barrier,
};

enum class Reduction : u8 { none, count, all, any };

// What a profile counts.
enum class Work : u8 {
  other,
  load,
  store,
  atomic,
  copy,
  matrix_load,
  matrix_store,
  fma,
  mma,
  wgmma,
  bulk_load
};

struct Instruction {
  Handler run = nullptr;
  Flow flow = Flow::plain;
  Work work = Work::other;
  bool guarded = false;
  bool touches_wgmma_registers = false;
  u8 destinations = 0;
  u8 operand_count = 0;
  Operand guard;
  std::array<Operand, 15> operands;  // destinations, then sources

  Type type;
  Type source_type;
  Space space = Space::generic;
  bool cluster_wide = false;  // its shared addresses may be those of other blocks
  bool relaxed = false;       // an arrival that orders no memory
  u8 mode = 0;                // which comparison, shuffle, permutation and so on
  u8 combiner = 0;
  u8 field_bits = 0;
  bool flush = false;  // .ftz
  bool saturate = false;
  bool relu = false;
  int rounding = 0;  // as in <cfenv>
  u32 bytes = 0;     // that one lane moves
  u32 target = 0;    // a branch's instruction or table, an entry of Block::regions or of Kernel::wgmmas
  std::array<s64, 3> displacements{};
  Scalar scalar = nullptr;
  Handler unrounded = nullptr;  // what `run` calls once it has set the rounding mode

  u32 line = 0;
  std::string_view text;

  [[nodiscard]] const Operand& source(u32 index) const { return operands[destinations + index]; }
  [[nodiscard]] u32 sources() const { return operand_count - destinations; }
};

struct SpecialRegister {
  enum Kind : u8 {
    tid,
    ntid,
    ctaid,
    nctaid,
    cluster_ctaid,
    cluster_nctaid,
    clusterid,
    nclusterid,
    cluster_ctarank,
    cluster_nctarank,
    lane,
    warp,
    lanes_eq,
    lanes_lt,
    lanes_le,
    lanes_gt,
    lanes_ge,
    dynamic_bytes
  };
  Kind kind = tid;
  u8 axis = 0;
  Operand where;
};

struct Range {
  u32 start = 0;
  u32 size = 0;
};

// What does not fit in a wgmma's Instruction.
struct Wgmma {
  std::vector<Operand> accumulators;
  std::vector<Operand> a;  // empty if A lies in shared memory
  bool a_is_k_major = true;
  bool b_is_k_major = true;
  bool negates = false;
  bool is_e4m3 = false;
};

struct Kernel {
  std::string name;
  Signature signature;
  std::vector<Instruction> code;
  std::vector<std::vector<u32>> branch_tables;
  std::vector<u32> constants;
  std::vector<Operand> shared_addresses;  // the constants that take a block's rank
  std::vector<SpecialRegister> specials;
  std::vector<Wgmma> wgmmas;
  std::vector<Range> shared_variables;
  u32 dynamic_shared_start = shared_start;
  bool needs_tracking = false;  // see hopper/tracking.hpp
  u32 entry_registers = 0;      // a thread's, before setmaxnreg; 0 if the directives leave it open
  u32 wgmma_words = 0;          // the registers before these are operands of a wgmma
  u32 register_words = 0;
  u32 poisoned_words = 0;  // the registers after these are always written before they are read
  u32 local_bytes = 0;
  u32 access_count = 0;
  u32 smallest_shared_access = 16;
};

// Adds to every lane of a constant.
void relocate(std::vector<u32>& constants, const Operand& constant, u32 distance);

// Replaces register numbers by offsets. `widths` has an entry for each number.
void place_registers(Kernel& kernel, const std::vector<Width>& widths);

}  // namespace weft::gpusim::ptx
