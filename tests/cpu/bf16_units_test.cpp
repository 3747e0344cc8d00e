// AMX on a model of its instructions, as Intel's manual defines them, and the check of a unit before its use.
#include <gtest/gtest.h>

#include <cstring>

#include "check/kernel_cases.hpp"
#include "cpu/bf16_amx.hpp"
#include "cpu/cpu_device.hpp"

namespace weft::cpu {
namespace {

struct ModelTiles {
  using Register = std::array<std::array<uint32_t, 16>, 16>;
  static inline thread_local std::array<Register, 8> registers;
  static inline thread_local bool configured = false;

  // The processor faults on a register that is not configured.
  static Register& at(int tile) {
    EXPECT_TRUE(configured);
    return registers.at(tile);
  }

  // Only eight registers of the full size are modelled.
  static void configure(const TileConfig& config) {
    std::array<uint8_t, 64> bytes{1};
    for (int tile = 0; tile < 8; ++tile) {
      bytes[16 + 2 * tile] = 64;
      bytes[48 + tile] = 16;
    }
    configured = std::bit_cast<std::array<uint8_t, 64>>(config) == bytes;
    registers = {};
  }
  static void release() { configured = false; }
  template <int kTile>
  static void zero() {
    at(kTile) = {};
  }
  template <int kTile>
  static void load(const void* from, int64_t stride_bytes) {
    int64_t index = 0;
    for (auto& row : at(kTile))
      std::memcpy(row.data(), static_cast<const char*>(from) + stride_bytes * index++, sizeof(row));
  }
  template <int kTile>
  static void stream(const void* from, int64_t stride_bytes) {
    load<kTile>(from, stride_bytes);
  }
  template <int kTile>
  static void store(void* to, int64_t stride_bytes) {
    int64_t index = 0;
    for (const auto& row : at(kTile))
      std::memcpy(static_cast<char*>(to) + stride_bytes * index++, row.data(), sizeof(row));
  }
  template <int kSums, int kA, int kB>
  static void add_product() {
    add_dots(at(kSums), at(kA), at(kB));
  }

  // The first and second halves of the pairs are summed apart. Vectors keep it quick without the optimiser.
  static void add_dots(Register& sums, const Register& a, const Register& b) {
    using Words = uint32_t __attribute__((vector_size(16), aligned(4), may_alias));
    using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));
    for (int m = 0; m < 16; ++m) {
      const uint32_t* a_row = a[m].data();
      for (int n = 0; n < 16; n += 4) {
        const auto* b_part = reinterpret_cast<const Words*>(&b[0][n]);
        Floats even{}, odd{};
        for (int k = 0; k < 16; ++k, b_part += 4) {
          const Words pair = Words{} + a_row[k];
          even += reinterpret_cast<Floats>(pair << 16) * reinterpret_cast<Floats>(*b_part << 16);
          odd += reinterpret_cast<Floats>(pair >> 16 << 16) * reinterpret_cast<Floats>(*b_part >> 16 << 16);
        }
        *reinterpret_cast<Floats*>(&sums[m][n]) += even + odd;
      }
    }
  }
};

TEST(bf16_units, amx_matches_the_references_on_a_model_of_its_instructions) {
  const auto device = make_cpu_device(2, Amx<ModelTiles>::unit());
  int count = 0;
  for (const KernelCase& each : kernel_cases()) {
    if (!each.kernel.starts_with("matmul") || each.name.find("bf16") == std::string::npos) continue;
    EXPECT_EQ(each.run(*device), "") << each.kernel << ": " << each.name;
    ++count;
  }
  EXPECT_GT(count, 0);
}

TEST(bf16_units, one_that_multiplies_wrongly_is_dropped_with_a_warning) {
  Bf16Unit faulty = Amx<ModelTiles>::unit();
  faulty.name = "faulty";
  faulty.multiply = [](const PairProduct& product) {
    Amx<ModelTiles>::unit().multiply(product);
    std::swap(product.sums[1], product.sums[product.sums_stride]);
  };
  testing::internal::CaptureStderr();
  const std::vector<Bf16Unit> sound = sound_bf16_units({faulty, Amx<ModelTiles>::unit()});
  EXPECT_NE(testing::internal::GetCapturedStderr().find("faulty instructions"), std::string::npos);
  ASSERT_EQ(sound.size(), 1);
  EXPECT_STREQ(sound[0].name, "AMX");
}

TEST(bf16_units, all_that_this_processor_offers_are_sound) {
  EXPECT_EQ(bf16_units().size(), offered_bf16_units().size());
}

// Tall and deep enough for the sums of a bf16 c to be carried between blocks, in several pieces.
std::vector<uint16_t> large_gemm(Device& device, bool whole_numbers) {
  constexpr int64_t kRows = 771, kCols = 30, kDepth = 773;
  const auto noise = [&](int64_t count, uint32_t seed) {
    std::vector<uint16_t> values(count);
    for (uint16_t& value : values) {
      const auto number = static_cast<float>(static_cast<int>(mix32(seed++) % 201) - 100);
      value = to_bf16(whole_numbers ? number : number * number * number / 7777);
    }
    return values;
  };
  std::vector<uint16_t> a = noise(kRows * kDepth, 0), b = noise(kDepth * kCols, 1U << 20);
  std::vector<uint16_t> c = noise(kRows * kCols, 1U << 21);
  const Tensor sums = Tensor::borrow(c.data(), DType::bf16, kRows, kCols);
  device.matmul({.a = Tensor::borrow(a.data(), DType::bf16, kRows, kDepth),
                 .b = Tensor::borrow(b.data(), DType::bf16, kDepth, kCols),
                 .c = sums,
                 .addend = sums});
  return c;
}

TEST(bf16_units, a_large_product_is_right_and_does_not_depend_on_the_threads) {
  std::vector<Bf16Unit> units = bf16_units();
  units.push_back(Amx<ModelTiles>::unit());
  const std::vector<uint16_t> exact = large_gemm(*make_cpu_device(1, "baseline"), true);
  for (const Bf16Unit& unit : units) {
    const auto one = make_cpu_device(1, unit), five = make_cpu_device(5, unit);
    EXPECT_TRUE(large_gemm(*one, true) == exact) << unit.name;
    EXPECT_TRUE(large_gemm(*one, false) == large_gemm(*five, false)) << unit.name;
  }
}

}  // namespace
}  // namespace weft::cpu
