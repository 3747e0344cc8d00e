// Which products `train.gemm = auto` keeps from cuBLASLt, and how the hand-written kernels cut them up.
#include "cuda/gemm_table.hpp"

#include <gtest/gtest.h>

#include <array>

#include "cuda/kernels/matmul_plan.hpp"

namespace weft::cuda {
namespace {

constexpr std::array<GemmWin, 2> kTable{{
    {80, DType::bf16, false, true, {64, 129}, {256, 513}, {1024, 2049}},
    {89, DType::fp16, true, false, {8, 17}, {24, 33}, {40, 49}},
}};

// Only shapes and addresses are looked at.
Matmul product(DType dtype, bool transpose_a, bool transpose_b, int64_t m, int64_t n, int64_t k) {
  alignas(16) static std::array<std::byte, 16> memory;
  const auto matrix = [&](int64_t rows, int64_t cols) {
    return Tensor{.data = memory.data(), .dtype = dtype, .rows = rows, .cols = cols, .stride = 4096};
  };
  return {.a = transpose_a ? matrix(k, m) : matrix(m, k),
          .b = transpose_b ? matrix(n, k) : matrix(k, n),
          .c = matrix(m, n),
          .transpose_a = transpose_a,
          .transpose_b = transpose_b};
}

TEST(GemmTable, a_row_covers_its_ranges_and_no_more) {
  const auto wins = [](int64_t m, int64_t n, int64_t k) {
    return hand_written_wins(kTable, 80, product(DType::bf16, false, true, m, n, k));
  };
  EXPECT_TRUE(wins(64, 256, 1024));
  EXPECT_TRUE(wins(128, 512, 2048));
  EXPECT_FALSE(wins(63, 256, 1024));
  EXPECT_FALSE(wins(64, 255, 1024));
  EXPECT_FALSE(wins(64, 256, 1023));
  EXPECT_FALSE(wins(129, 512, 2048));
  EXPECT_FALSE(wins(128, 513, 2048));
  EXPECT_FALSE(wins(128, 512, 2049));
}

TEST(GemmTable, a_row_speaks_for_one_card_type_and_pair_of_transposes) {
  EXPECT_TRUE(hand_written_wins(kTable, 89, product(DType::fp16, true, false, 8, 24, 40)));
  EXPECT_FALSE(hand_written_wins(kTable, 80, product(DType::fp16, true, false, 8, 24, 40)));
  EXPECT_FALSE(hand_written_wins(kTable, 89, product(DType::bf16, true, false, 8, 24, 40)));
  EXPECT_FALSE(hand_written_wins(kTable, 89, product(DType::fp16, false, false, 8, 24, 40)));
  EXPECT_FALSE(hand_written_wins(kTable, 89, product(DType::fp16, true, true, 8, 24, 40)));
  EXPECT_FALSE(hand_written_wins({}, 89, product(DType::fp16, true, false, 8, 24, 40)));
}

TEST(GemmTable, misaligned_operands_are_left_to_cublas) {
  for (Tensor Matmul::* operand : {&Matmul::a, &Matmul::b, &Matmul::c}) {
    Matmul shifted = product(DType::bf16, false, true, 64, 256, 1024);
    Matmul odd_stride = shifted;
    (shifted.*operand).data += 2;
    (odd_stride.*operand).stride += 1;
    EXPECT_FALSE(hand_written_wins(kTable, 80, shifted));
    EXPECT_FALSE(hand_written_wins(kTable, 80, odd_stride));
  }
}

TEST(ProductGrid, depth_is_split_only_to_fill_the_card) {
  const ProductGrid gradient = plan_product(768, 768, 8192, 108);
  EXPECT_EQ(gradient.tiles(), 36);
  EXPECT_EQ(gradient.parts, 6);
  EXPECT_EQ(gradient.part_depth, 1376);
  EXPECT_EQ(plan_product(4096, 4096, 8192, 108).parts, 1);
  EXPECT_EQ(plan_product(768, 768, 1023, 108).parts, 1);
  EXPECT_EQ(plan_product(8, 8, 0, 108).parts, 1);
}

}  // namespace
}  // namespace weft::cuda
