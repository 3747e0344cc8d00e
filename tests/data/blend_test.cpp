// Blends, the document filter, and the packing of conversations.
#include <gtest/gtest.h>

#include <bit>
#include <numeric>
#include <random>
#include <set>

#include "data/sampling/dataset.hpp"
#include "data/sampling/document_filter.hpp"
#include "support/numbered_tokens.hpp"
#include "support/scratch.hpp"

namespace weft {
namespace {

using test::numbered;

std::vector<int64_t> random_sizes(std::mt19937_64& random, size_t count, int64_t least, int64_t most) {
  std::vector<int64_t> sizes(count);
  for (int64_t& size : sizes) size = least + static_cast<int64_t>(random() % (most - least + 1));
  return sizes;
}

// Source k has the ids from 1000 k on, in 25 sequences of 4.
data::Dataset blend_of(const std::map<int32_t, double>& weights) {
  std::vector<data::WeightedCorpus> corpora;
  corpora.reserve(weights.size());
  for (const auto& [k, weight] : weights)
    corpora.push_back({numbered({101}, 1000 * k), std::to_string(k), weight});
  return {std::move(corpora), {.seq_len = 4, .shuffle_key = 5}};
}

using SequencesBySource = std::map<int32_t, std::vector<int32_t>>;

void take(const data::Dataset& data, Range numbers, SequencesBySource& taken) {
  for (int64_t number = numbers.begin; number < numbers.end; ++number) {
    const int32_t id = data.sequence(number).ids[0];
    taken[id / 1000].push_back(id % 1000);
  }
}

TEST(Blend, each_source_gives_its_sequences_in_turn_and_stays_near_its_share) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const size_t count = 1 + random() % 20;
    std::vector<double> weights;
    for (const int64_t size : random_sizes(random, count, 0, 80)) weights.push_back(std::pow(1.2, size));
    const std::vector<int64_t> shares = data::whole_shares(weights);
    const long double total = std::accumulate(shares.begin(), shares.end(), 0.0L);
    const data::BlendOrder order(shares);
    const int64_t first = trial % 2 == 0 ? 0 : static_cast<int64_t>(random() >> 14);
    std::vector<int64_t> taken(count);
    for (size_t source = 0; source < count; ++source) taken[source] = order.taken(source, first);
    ASSERT_EQ(std::accumulate(taken.begin(), taken.end(), int64_t{0}), first);
    for (int64_t number = first; number < first + 300; ++number) {
      const auto [source, position] = order.turn(number);
      ASSERT_EQ(position, taken[source]++);
      for (size_t other = 0; other < count; ++other) {
        ASSERT_EQ(order.taken(other, number + 1), taken[other]);
        ASSERT_LE(std::abs(taken[other] - (number + 1) * (shares[other] / total)),
                  0.5L * std::bit_width(count - 1) + 1e-3L);
      }
    }
  }
}

TEST(Blend, a_source_starts_over_in_a_new_order_of_its_own) {
  SequencesBySource taken;
  take(blend_of({{0, 2}, {1, 1}}), {0, 75}, taken);
  const std::vector<int32_t> first(taken[0].begin(), taken[0].begin() + 25);
  const std::vector<int32_t> second(taken[0].begin() + 25, taken[0].end());
  ASSERT_EQ(std::set(first.begin(), first.end()).size(), 25U);
  for (const std::vector<int32_t>& other : {second, taken[1]}) {
    EXPECT_NE(first, other);
    EXPECT_TRUE(std::ranges::is_permutation(first, other));
  }
}

TEST(Blend, a_source_keeps_its_order_through_any_change_of_the_blend) {
  std::mt19937_64 random(2);
  data::BlendState state;
  SequencesBySource taken;
  int64_t number = 0;
  for (int change = 0; change < 40; ++change) {
    std::map<int32_t, double> weights{{change == 0 ? 0 : static_cast<int32_t>(random() % 4), 1}};
    while (change > 0 && weights.size() < 2 + random() % 2)
      weights[static_cast<int32_t>(random() % 4)] = static_cast<double>(1 + random() % 5);
    data::Dataset data = blend_of(weights);
    state = data.continue_from(state, number);
    const Range numbers = Range{0, static_cast<int64_t>(random() % 30)}.shifted(number);
    take(data, numbers, taken);
    number = numbers.end;
  }
  for (const auto& [source, sequences] : taken) {
    ASSERT_GT(sequences.size(), 50U);
    for (auto epoch = sequences.begin(); sequences.end() - epoch >= 25; epoch += 25)
      EXPECT_EQ(std::set(epoch, epoch + 25).size(), 25U) << source;
  }
  SequencesBySource alone;
  take(blend_of({{0, 1}}), {0, std::ssize(taken[0])}, alone);
  EXPECT_EQ(taken[0], alone[0]);
}

TEST(Blend, a_weight_is_a_share_of_the_tokens_although_sequences_are_half_full) {
  std::vector<data::WeightedCorpus> corpora;
  corpora.push_back({numbered({999}), "text", 1});
  corpora.push_back({numbered({11, 11, 11}, 1000, true), "chats", 1});
  const data::Dataset data(std::move(corpora), {.seq_len = 20});
  std::array<size_t, 2> tokens{};
  for (int64_t number = 0; number < 300; ++number) {
    const model::Sequence sequence = data.sequence(number);
    tokens.at(sequence.ids[0] / 1000) += sequence.ids.size();
  }
  EXPECT_EQ(tokens[0], tokens[1]);
}

TEST(DocumentFilter, the_two_sides_share_out_the_documents_that_are_long_enough) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> lengths = random_sizes(random, random() % 40, 0, 9);
    lengths.insert(lengths.end(), {9, 9});
    const auto min_length = static_cast<int64_t>(random() % 9);
    const double fraction = static_cast<double>(1 + random() % 999) / 1000;
    std::map<int64_t, int64_t> wanted;  // The length of the document at each position.
    int64_t start = 0;
    for (const int64_t length : lengths) {
      if (length >= std::max<int64_t>(1, min_length)) wanted[start] = length;
      start += length;
    }
    const int64_t documents = std::ssize(wanted);
    for (const bool held_out : {true, false}) {
      const auto side = data::filter_documents(numbered(lengths), {min_length, fraction, held_out});
      ASSERT_GE(side->document_count(), 1);
      ASSERT_NEAR(side->document_count(), (held_out ? fraction : 1 - fraction) * documents, 1);
      std::vector<int32_t> ids(side->token_count());
      std::vector<uint8_t> marks(ids.size());
      const auto cut = static_cast<int64_t>(random() % ids.size());
      side->read(0, std::span(ids).first(cut), std::span(marks).first(cut));
      side->read(cut, std::span(ids).subspan(cut), std::span(marks).subspan(cut));
      ASSERT_EQ(std::ranges::count(marks, io::kStartsDocument), side->document_count());
      for (int64_t index = 0; index < side->document_count(); ++index) {
        const Range tokens{side->document_start(index), side->document_start(index + 1)};
        ASSERT_EQ(wanted[ids[tokens.begin]], tokens.size());
        ASSERT_EQ(ids[tokens.end - 1], ids[tokens.begin] + tokens.size() - 1);
        wanted.erase(ids[tokens.begin]);
      }
    }
    ASSERT_TRUE(wanted.empty());
  }
}

TEST(DocumentFilter, refuses_to_leave_a_side_empty) {
  test::expect_refusal([] { data::filter_documents(numbered({5, 2}, 0, true), {3, 0.5}); }, "needs two");
  test::expect_refusal([] { data::filter_documents(numbered({5, 2}), {3, 0.01}); }, "the last 0 tokens");
  test::expect_refusal([] { data::filter_documents(numbered({5, 2}), {6}); }, "data.min_length = 6");
}

TEST(Packing, each_usable_conversation_is_whole_in_one_sequence_and_sequences_are_near_full) {
  std::mt19937_64 random(4);
  const std::vector<int64_t> lengths = random_sizes(random, 3000, 0, 110);
  const data::SequenceSource source(numbered(lengths, 0, true), 100, false);
  std::map<int32_t, int64_t> wanted;
  int32_t start = 0;
  for (const int64_t length : lengths) {
    if (length <= 101 && length > 1 + start % 2) wanted[start] = length;
    start += static_cast<int32_t>(length);
  }
  for (int64_t place = 0; place < source.sequences(); ++place) {
    const std::vector<int32_t> tokens = source.tokens(place);
    model::Sequence sequence = source.sequence(place);
    ASSERT_LE(sequence.ids.size(), 100U);
    sequence.document_starts.push_back(static_cast<int32_t>(tokens.size()));
    for (size_t i = 0; i + 1 < sequence.document_starts.size(); ++i) {
      const Range offsets{sequence.document_starts[i], sequence.document_starts[i + 1]};
      ASSERT_EQ(wanted[tokens[offsets.begin]], offsets.size());
      wanted.erase(tokens[offsets.begin]);
      for (int64_t at = std::max<int64_t>(1, offsets.begin); at < offsets.end; ++at)
        ASSERT_EQ(sequence.targets[at - 1],
                  at > offsets.begin && tokens[at] % 2 == 1 ? tokens[at] : model::kIgnoreIndex);
    }
  }
  EXPECT_TRUE(wanted.empty());
  EXPECT_GT(source.fill(), 0.97);
}

TEST(Packing, what_is_left_out_is_counted_and_nothing_usable_is_a_refusal) {
  EXPECT_EQ(data::SequenceSource(numbered({1, 5, 30, 6, 12}, 0, true), 10, false).packing_report(),
            "2 conversations packed into 1 sequence, 100.0% full; 2 too long and left out (first: number 3; "
            "data.seq_len = 29 fits all); 1 with no loss token left out (first: number 1)");
  test::expect_refusal([] { data::SequenceSource(numbered({30, 12}, 0, true), 10, false).sequences(); },
                       "2 too long");
  test::expect_refusal([] { data::SequenceSource(numbered({1, 1}, 0, true), 10, false).sequences(); },
                       "token to score");
}

}  // namespace
}  // namespace weft
