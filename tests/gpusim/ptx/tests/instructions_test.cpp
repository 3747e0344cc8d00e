// Single instructions at their edges, against answers worked out from the PTX manual.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "ptx/interpreter.hpp"

namespace weft::gpusim::ptx {
namespace {

class OneWord : public GlobalMemory {
 public:
  static constexpr std::uint64_t base = 0x10000;

  [[nodiscard]] std::optional<Allocation> find(std::uint64_t address) const override {
    if (address - base >= sizeof word) return std::nullopt;
    return Allocation{base, sizeof word, reinterpret_cast<std::byte*>(&word)};
  }

  mutable std::uint64_t word = 0;
};

// The code leaves its result in h, r or d, of 16, 32 or 64 bits: whichever it names last.
std::uint64_t evaluate(const std::string& code) {
  const auto last = [&](const char* name) { return code.rfind(name) + 1; };
  const std::size_t latest = std::max({last(" h,"), last(" r,"), last(" d,")});
  const std::string store = latest == last(" h,")   ? "b16 [out], h"
                            : latest == last(" r,") ? "b32 [out], r"
                                                    : "b64 [out], d";
  const std::string text =
      ".global .s16 table[3] = {1, -2};\n.entry test(.param .u64 word) {\n"
      ".reg .b16 h; .reg .b32 r; .reg .b64 d, out; .reg .pred p, q; ld.param.u64 out, [word];\n" +
      code + ";\nst.global." + store + ";\n}";
  const OneWord memory;
  const std::array parameters{OneWord::base};
  Module(text).launch("test", {}, std::as_bytes(std::span(parameters)), memory);
  return memory.word;
}

void expect_results(std::initializer_list<std::pair<const char*, std::uint64_t>> cases) {
  for (const auto& [code, expected] : cases) EXPECT_EQ(evaluate(code), expected) << code;
}

std::string fault_of(const std::string& code) {
  try {
    evaluate(code);
  } catch (const Fault& fault) {
    return fault.what();
  }
  return "no fault";
}

TEST(Instructions, integers_wrap_extend_and_carry) {
  expect_results({
      {"add.sat.s32 r, 0x7FFFFFFF, 5", 0x7FFFFFFF},
      {"mul.hi.s64 d, -2, 3", ~0ULL},
      {"mul.hi.u64 d, -1, -1", ~1ULL},
      {"mul.hi.s32 r, 0x40000000, -8", 0xFFFFFFFE},
      {"mul.wide.s16 r, -3, 0x4000", 0xFFFF4000},
      {"mad.wide.u32 d, -1, 2, 0x100000000", 0x2FFFFFFFE},
      {"div.s64 d, -7, 2", ~2ULL},
      {"rem.s32 r, -7, 2", 0xFFFFFFFF},
      {"div.u16 h, -2, 2", 0x7FFF},
      {"min.u32 r, -1, 3", 3},
      {"max.s16 h, 0x8000, 3", 3},
      {"abs.s32 r, -9", 9},
      {"add.cc.u32 r, -1, 1; addc.u32 r, 4, 5", 10},
      {"sub.cc.u64 d, 0, 1; subc.u64 d, 9, 5", 3},
      {"mad.lo.cc.u32 r, -1, 1, 1; madc.hi.u32 r, -1, 2, 5", 7},
  });
}

TEST(Instructions, bit_fields_and_shifts_clamp) {
  expect_results({
      {"shl.b32 r, 1, 32", 0},
      {"shr.s32 r, -8, 40", 0xFFFFFFFF},
      {"shr.u16 h, -1, 12", 15},
      {"shr.u64 d, -1, 64", 0},
      {"bfe.s32 r, 0xA50, 8, 4", 0xFFFFFFFA},
      {"bfe.s32 r, 0x80000000, 30, 8", 0xFFFFFFFE},
      {"bfe.u64 d, -1, 60, 10", 15},
      {"bfi.b32 r, 0xAB, 0x11111111, 28, 8", 0xB1111111},
      {"prmt.b32 r, 0x33221100, 0x77665584, 0xC531", 0xFF553311},
      {"lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A},
      {"shf.l.wrap.b32 r, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 r, 1, 2, 99", 2},
      {"popc.b64 r, -2", 63},
      {"clz.b32 r, 0", 32},
      {"brev.b32 r, 6", 0x60000000},
      {"bfind.s32 r, -5", 2},
      {"mov.b64 d, {1, 2}; mov.b64 {_, r}, d; add.u32 r, r, 0", 2},
  });
}

TEST(Instructions, floats_round_flush_and_saturate) {
  expect_results({
      {"add.rn.f32 r, 1.0, 0f30000000", 0x3F800000},
      {"add.rp.f32 r, 1.0, 0f30000000", 0x3F800001},
      {"fma.rm.f32 r, 1.0, 1.0, 0fB0000000", 0x3F7FFFFF},
      {"fma.rn.ftz.f32 r, 0f3F800001, 0f3F800001, 0fBF800002", 0x28800000},
      {"div.rz.f64 d, 1.0, 10.0", 0x3FB9999999999999},
      {"mul.f32 r, 0f00800000, 0.5", 0x00400000},
      {"mul.ftz.f32 r, 0f00800000, -0.5", 0x80000000},
      {"add.sat.f32 r, 0f7FC00000, 1.0", 0},
      {"max.f32 r, 0f7FC00000, 1.0", 0x3F800000},
      {"max.NaN.f32 r, 0f7FC00000, 1.0", 0x7FFFFFFF},
      {"min.f32 r, 0.0, -0.0", 0x80000000},
      {"copysign.f32 r, -1.0, 2.0", 0xC0000000},
      {"rsqrt.approx.f32 r, 4.0", 0x3F000000},
      {"add.f16x2 r, 0x3C004000, 0x3C004000", 0x40004400},
      {"fma.rn.bf16 h, 0x3FC0, 0x3F81, 0x8001", 0x3FC1},  // just under a tie
  });
}

TEST(Instructions, conversions_round_and_clamp) {
  expect_results({
      {"cvt.rni.s32.f32 r, 2.5", 2},
      {"cvt.rn.satfinite.e4m3x2.f32 h, 1.0625, -1.1875", 0x38BA},  // ties
      {"cvt.rn.satfinite.e4m3x2.f32 h, 0f7F800000, 0fFFC00000", 0x7E7F},
      {"cvt.rn.satfinite.e4m3x2.f32 h, 0.005859375, -0.0009765625", 0x0380},
      {"cvt.rmi.s64.f64 d, -0.5", ~0ULL},
      {"cvt.rzi.u32.f32 r, -3.0", 0},
      {"cvt.rzi.s32.f32 r, 0f7F800000", 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 r, 0f7FC00000", 0},
      {"cvt.rpi.f32.f32 r, 1.25", 0x40000000},
      {"cvt.rz.f32.u64 r, -1", 0x5F7FFFFF},
      {"cvt.rp.f32.s32 r, 0x1000001", 0x4B800001},
      {"cvt.sat.u8.s32 r, 300", 255},
      {"cvt.s32.s8 r, 0x180", 0xFFFFFF80},
      {"cvt.rn.f16.f64 h, 65520.0", 0x7C00},
      {"cvt.rn.bf16x2.f32 r, 1.0, 2.0", 0x3F804000},
      {"cvt.rn.relu.f16x2.f32 r, -1.0, 2.0", 0x4000},
  });
}

TEST(Instructions, comparisons_know_signs_and_nan) {
  expect_results({
      {"set.lt.u32.s32 r, -1, 0", 0xFFFFFFFF},
      {"setp.eq.s16 p, -1, 0xFFFF; selp.b32 r, 7, 8, p", 7},
      {"set.lo.u32.u32 r, -1, 0", 0},
      {"set.ne.f32.f32 r, 0f7FC00000, 1.0", 0},
      {"set.neu.f32.f32 r, 0f7FC00000, 1.0", 0x3F800000},
      {"set.gt.f16x2.f16x2 r, 0x40000000, 0x3C003C00", 0x3C000000},
      {"setp.gt.s16 p|q, 1, 2; selp.b32 r, 7, 8, q", 7},
      {"mov.pred q, 1; setp.eq.and.f64 p, 1.0, 1.0, !q; selp.b32 r, 7, 8, p", 8},
      {"testp.subnormal.f32 p, 0f00000001; mov.b32 r, 1; @!p mov.b32 r, 2", 1},
  });
}

TEST(Instructions, memory_and_control_flow_work) {
  expect_results({
      {"ld.global.s16 d, [table+2]", ~1ULL},
      {"st.u32 [out], 5; red.inc.u32 [out], 5; atom.cas.b32 r, [out], 0, 9; ld.u32 r, [out]", 9},
      {"mov.b32 r, 1; T: .branchtargets A, B; brx.idx r, T; A: add.u32 r, r, 2; B: add.u32 r, r, 4", 5},
      {".shared .align 8 .b8 s[8]; cp.async.ca.shared.global [s], [table], 8, 2; cp.async.wait_all; "
       "ld.shared.u64 d, [s]",
       1},
      {"{ .reg .b32 unset; mov.b32 r, unset; }", 0xFFFFFFFF},
  });
}

TEST(Instructions, faults_say_what_and_where) {
  EXPECT_EQ(fault_of("ld.global.u32 r, [out+8]"),
            "out-of-bounds global read of 4 bytes at address 0x10008 (in no allocation of that space): "
            "kernel test, block (0,0,0), thread (0,0,0), PTX line 4: ld.global.u32 r, [out+8]");
  EXPECT_TRUE(fault_of("ld.param.u32 r, [word+8]").starts_with("out-of-bounds parameter read"));
  EXPECT_TRUE(fault_of("ld.shared.u32 r, [out]").starts_with("out-of-bounds shared read"));
  EXPECT_TRUE(fault_of("mov.u32 r, %clock").starts_with("unknown register or variable %clock"));
  EXPECT_TRUE(fault_of("trap").starts_with("trap"));
  EXPECT_TRUE(fault_of(std::string(100, '{') + std::string(100, '}')).starts_with("braces and calls nest"));
}

}  // namespace
}  // namespace weft::gpusim::ptx
