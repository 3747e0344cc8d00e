#include <gtest/gtest.h>

#include <set>

#include "data/sampling/dataset.hpp"
#include "support/tiny_models.hpp"

namespace weft {
namespace {

TEST(DataOrder, a_permutation_visits_each_index_once) {
  for (const int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::set<int64_t> seen;
    for (int64_t i = 0; i < count; ++i) seen.insert(data::permute(i, count, 7));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
}

TEST(DataOrder, each_epoch_has_all_sequences_in_a_new_order) {
  const data::Dataset plain(test::random_documents(), {.seq_len = 1000});
  const data::Dataset shuffled(test::random_documents(), {.seq_len = 1000, .shuffle_key = 1});
  const auto epoch = [](const data::Dataset& data, int64_t number) {
    std::vector<std::vector<int32_t>> sequences(data.sequences_per_epoch());
    for (size_t i = 0; i < sequences.size(); ++i)
      sequences[i] = data.sequence(number * sequences.size() + i).ids;
    return sequences;
  };
  ASSERT_EQ(plain.sequences_per_epoch(), 99);  // The hundredth lacks its last target.
  EXPECT_EQ(epoch(plain, 0), epoch(plain, 1));
  EXPECT_NE(epoch(shuffled, 0), epoch(shuffled, 1));
  const auto in_order = epoch(plain, 0);
  const auto second = epoch(shuffled, 1);
  EXPECT_EQ(std::set(second.begin(), second.end()), std::set(in_order.begin(), in_order.end()));
}

TEST(DataOrder, ranks_share_a_batch_in_equally_many_micro_batches) {
  const data::Dataset data(test::random_documents(), {.seq_len = 8});
  for (const int ranks : {1, 3, 9}) {
    int32_t next_sample = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<model::MicroBatch> share = data::sample_batch(data, {10, 17}, {rank, ranks, 2});
      EXPECT_EQ(std::ssize(share), ceil_div(7, 2 * ranks));
      for (const model::MicroBatch& sequences : share) {
        EXPECT_LE(sequences.size(), 2U);
        for (const model::Sequence& sequence : sequences) {
          EXPECT_EQ(sequence.ids, data.sequence(10 + next_sample).ids);
          EXPECT_EQ(sequence.sample, next_sample++);
        }
      }
    }
    EXPECT_EQ(next_sample, 7);
  }
}

}  // namespace
}  // namespace weft
