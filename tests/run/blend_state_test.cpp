// What a run saves of a blend, and how it shares a validation among the sources.
#include <gtest/gtest.h>

#include "run/state/run_state.hpp"
#include "run/validation.hpp"
#include "support/numbered_tokens.hpp"

namespace weft::test {
namespace {

TEST(BlendState, comes_back_whole_from_its_json) {
  const data::BlendState state{
      .since = 7, .sources = {{"hash a", "a", 3, 11, 2}}, .retired = {{"hash b", "b", 5, 13, 1}}};
  const data::BlendState read = run::read_blend_state(Json::parse(run::json_of(state).dump(), "state"));
  const auto fields = [](const data::SourceState& source) {
    return std::tie(source.identity, source.path, source.share, source.start, source.shuffle);
  };
  EXPECT_EQ(read.since, 7);
  EXPECT_TRUE(std::ranges::equal(read.sources, state.sources, {}, fields, fields));
  EXPECT_TRUE(std::ranges::equal(read.retired, state.retired, {}, fields, fields));
}

TEST(Validation, what_a_small_source_leaves_over_goes_to_the_others) {
  std::vector<data::WeightedCorpus> corpora;
  corpora.push_back({numbered({999}), "text", 1});
  corpora.push_back({numbered({11, 11, 11}, 1000, true), "chats", 1});
  const data::Dataset data(std::move(corpora), {.seq_len = 20});
  EXPECT_EQ(run::validation_sequences(data, 0), (std::vector<int64_t>{49, 3}));
  EXPECT_EQ(run::validation_sequences(data, 10), (std::vector<int64_t>{7, 3}));
}

}  // namespace
}  // namespace weft::test
