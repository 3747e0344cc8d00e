#include "parallel/context/zigzag.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "hf/families.hpp"
#include "options/resolve_layout.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

TEST(Zigzag, a_rank_holds_a_front_and_a_back_chunk) {
  const parallel::Zigzag zigzag({{0, {0, 16}}}, 4);
  for (int64_t rank = 0; rank < 4; ++rank) {
    const auto chunks = zigzag.chunks(static_cast<int>(rank));
    EXPECT_EQ(chunks[0].offsets, (Range{0, 2}.shifted(2 * rank)));
    EXPECT_EQ(chunks[1].offsets, (Range{0, 2}.shifted(2 * (7 - rank))));
  }
}

TEST(Zigzag, any_lengths_are_shared_evenly_and_see_the_right_keys) {
  std::mt19937 random(3);
  for (int draw = 0; draw < 100; ++draw) {
    const auto ranks = static_cast<int>(1 + random() % 7);
    const auto sliding_window = static_cast<int64_t>(random() % 2 * (random() % 9));
    std::vector<parallel::Document> documents;
    std::vector<int64_t> starts;  // Of each token's document.
    while (starts.size() < 40) {
      const Range offsets =
          Range{0, static_cast<int64_t>(1 + random() % (1 + draw % 30))}.shifted(std::ssize(starts));
      documents.push_back({0, offsets});
      starts.resize(offsets.end, offsets.begin);
    }
    const parallel::Zigzag zigzag(documents, ranks);
    std::set<int32_t> held;
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<int32_t> queries = zigzag.places(rank);
      ASSERT_EQ(std::ssize(queries), 2 * part_of(std::ssize(starts), ranks, rank).size());
      for (size_t i = 1; i < queries.size(); i += 2) held.insert(queries[i]);
      for (int source = 0; source < ranks; ++source) {
        const std::vector<int32_t> keys = zigzag.places(source);
        const std::vector<int32_t> bounds = zigzag.visible(rank, source, sliding_window);
        for (size_t i = 0; i < queries.size(); i += 2) {
          ASSERT_TRUE(i == 0 || (bounds[i - 2] <= bounds[i] && bounds[i - 1] <= bounds[i + 1]));
          for (int64_t row = 0; 2 * row < std::ssize(keys); ++row) {
            const int32_t query = queries[i + 1];
            const int32_t key = keys[2 * row + 1];
            const bool sees =
                starts[query] <= key && key <= query && (sliding_window == 0 || query - key < sliding_window);
            ASSERT_EQ(bounds[i] <= row && row < bounds[i + 1], sees);
          }
        }
      }
    }
    EXPECT_EQ(held.size(), starts.size());
  }
}

TEST(Zigzag, packed_documents_give_the_ranks_equal_work) {
  const parallel::Zigzag zigzag({{0, {0, 3001}}, {0, {3001, 3008}}, {0, {3008, 4096}}}, 4);
  std::vector<double> pairs(4);
  for (int rank = 0; rank < 4; ++rank) {
    for (int source = 0; source < 4; ++source) {
      const std::vector<int32_t> bounds = zigzag.visible(rank, source, 0);
      for (size_t i = 0; i < bounds.size(); i += 2) pairs[rank] += bounds[i + 1] - bounds[i];
    }
    EXPECT_NEAR(pairs[rank] / pairs[0], 1, 0.01);
  }
}

TEST(Zigzag, the_inner_ring_is_the_ranks_of_a_node) {
  const auto inner_ring = [](int64_t tp, const std::vector<int>& nodes) {
    const options::Options options{.data = {.seq_len = 8},
                                   .train = {.precision = "fp32"},
                                   .parallel = {.tp = tp, .cp = std::ssize(nodes) / tp}};
    return plan_layout(options, hf::read_decoder_config(test::tiny_config("llama")), nodes, {})
        .mesh.inner_ring;
  };
  EXPECT_EQ(inner_ring(1, {0, 0, 0, 0}), 4);
  EXPECT_EQ(inner_ring(1, {0, 0, 0, 3, 3, 3}), 3);
  EXPECT_EQ(inner_ring(2, {0, 0, 0, 0, 4, 4, 4, 4}), 2);
  EXPECT_EQ(inner_ring(1, {0, 1, 0, 1}), 1);
}

}  // namespace
}  // namespace weft
