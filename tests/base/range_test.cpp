// Cutting a box into pieces.
#include <gtest/gtest.h>

#include "base/range.hpp"

namespace weft::test {
namespace {

TEST(Pieces, are_bounded_and_follow_the_dense_order) {
  EXPECT_EQ(cut_into_pieces({{2, 7}, {1, 4}}, 7),
            (std::vector<Box>{{{2, 4}, {1, 4}}, {{4, 6}, {1, 4}}, {{6, 7}, {1, 4}}}));
  EXPECT_EQ(cut_into_pieces({{0, 2}, {1, 6}}, 3),
            (std::vector<Box>{{{0, 1}, {1, 4}}, {{0, 1}, {4, 6}}, {{1, 2}, {1, 4}}, {{1, 2}, {4, 6}}}));
  EXPECT_TRUE(cut_into_pieces({{0, 2}, {3, 3}}).empty());
}

}  // namespace
}  // namespace weft::test
