// The key/value cache against whole passes, the sampler, and streaming.
#include "tools/generate/generation.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu_device.hpp"
#include "engine/state_transfer.hpp"
#include "hf/families.hpp"
#include "model/decoder.hpp"
#include "support/scratch.hpp"
#include "support/tiny_models.hpp"
#include "text/tokenizer/unicode.hpp"
#include "tools/generate/whole_characters.hpp"

namespace weft {
namespace {

// A decoder with the fresh weights that `generate_ids` draws.
struct SampledModel {
  std::unique_ptr<Device> device = make_cpu_device(1);
  parallel::Mesh mesh{{}, 0, nullptr};
  model::Decoder decoder;

  SampledModel(const Json& config, int64_t positions)
      : decoder(*device, mesh, hf::read_decoder_config(config), {.seq_len = positions}, {.trains = false}) {
    engine::draw_fresh_weights(*device, decoder.store(), 0);
  }

  std::vector<float> on_host(const Tensor& logits) const {
    std::vector<float> values(logits.cols);
    device->download(logits, values.data());
    return values;
  }

  std::vector<float> uncached_logits(std::span<const int32_t> ids) {
    const model::Sequence sequence{.ids = {ids.begin(), ids.end()},
                                   .targets = std::vector(ids.size(), model::kIgnoreIndex)};
    model::KeepLogits last(std::ssize(ids) - 1);
    decoder.evaluate({.objective = &last}, {{sequence}});
    return on_host(last.kept());
  }
};

std::vector<int32_t> random_prompt(int count) {
  std::vector<int32_t> ids(count);
  for (int i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(random_word(7, i) % test::kTinyVocabulary);
  return ids;
}

std::vector<int32_t> generated_ids(const Json& config, const tools::Prompt& prompt,
                                   const tools::Sampling& sampling) {
  const test::Scratch scratch;
  std::vector<int32_t> ids;
  tools::generate_ids(*make_cpu_device(1),
                      hf::ModelSource::from_config(scratch.write("config.json", config.dump())), prompt,
                      sampling, [&](int32_t id) { ids.push_back(id); });
  return ids;
}

TEST(KvCache, logits_equal_those_of_a_whole_pass_in_every_family) {
  const std::vector<int32_t> ids = random_prompt(40);
  for (const std::string& family : test::tiny_families()) {
    SampledModel model(test::tiny_config(family), 40);
    model::KvCache cache(*model.device, model.decoder.config().layers(), 40);
    for (const size_t count : {3, 1, 1, 1, 1, 9, 1, 2, 20, 1}) {
      const auto cached =
          model.on_host(model.decoder.extend(cache, std::span(ids).subspan(cache.tokens(), count)));
      const auto whole = model.uncached_logits(std::span(ids).first(cache.tokens()));
      // The logits are near 1, and only the order of fp32 sums differs.
      for (size_t id = 0; id < whole.size(); ++id)
        ASSERT_NEAR(cached[id], whole[id], 2e-5) << family << " after " << cache.tokens();
    }
  }
}

TEST(Generation, a_long_prompt_and_a_text_past_the_last_position_continue_as_without_a_cache) {
  const tools::Sampling sampling{.max_tokens = 8, .temperature = 0.5, .seed = 3};
  for (const auto& [family, positions, given] :
       {std::tuple{"gpt2", 12, 9}, {"gpt2", 12, 20}, {"qwen2", 1034, 1030}}) {
    const Json config = test::tiny_config(family).set("max_position_embeddings", positions);
    SampledModel model(config, positions);
    std::vector<int32_t> ids = random_prompt(given);
    for (int made = 0; made < sampling.max_tokens; ++made) {
      const auto seen = std::span(ids).last(std::min<size_t>(positions, ids.size()));
      ids.push_back(tools::sample_token(model.uncached_logits(seen), sampling, made));
    }
    ids.erase(ids.begin(), ids.begin() + given);
    EXPECT_EQ(generated_ids(config, {.ids = random_prompt(given)}, sampling), ids) << family;
  }
}

TEST(Sampling, draws_follow_the_softmax_of_what_is_kept) {
  const std::vector<float> logits{std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
  const std::vector<std::pair<tools::Sampling, std::vector<double>>> cases{
      {{}, {0.1, 0.4, 0.2, 0.3}},
      {{.temperature = 0}, {0, 1, 0, 0}},
      {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 4 / 30.0, 9 / 30.0}},
      {{.top_k = 2}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.top_k = 9}, {0.1, 0.4, 0.2, 0.3}},
      {{.top_p = 0.75}, {0, 4 / 9.0, 2 / 9.0, 3 / 9.0}},
      {{.top_p = 0}, {0, 1, 0, 0}},
      {{.top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 3 / 7.0}},
      {{.temperature = 0.5, .top_p = 0.75}, {0, 16 / 25.0, 0, 9 / 25.0}},
  };
  constexpr int kDraws = 4000;
  for (const auto& [sampling, wanted] : cases) {
    std::vector<double> shares(logits.size());
    for (int draw = 0; draw < kDraws; ++draw)
      shares[tools::sample_token(logits, sampling, draw)] += 1.0 / kDraws;
    for (size_t id = 0; id < shares.size(); ++id) {
      const double init_std = std::sqrt(wanted[id] * (1 - wanted[id]) / kDraws);
      EXPECT_NEAR(shares[id], wanted[id], 4 * init_std + 1e-9);
    }
  }
}

TEST(WholeCharacters, a_character_waits_for_its_last_byte) {
  tools::WholeCharacters stream;
  EXPECT_EQ(stream.add("a\xf0\x9f"), "a");
  EXPECT_EQ(stream.add("\x99"), "");
  EXPECT_EQ(stream.add("\x82é\xe6"), "🙂é");
  EXPECT_EQ(stream.add("z\x80\xff\xc3"), "\ufffdz\ufffd\ufffd");
  EXPECT_EQ(stream.finish(), "\ufffd");
}

TEST(WholeCharacters, any_bytes_come_out_as_valid_text) {
  tools::WholeCharacters stream;
  for (uint32_t i = 0; i < 20000; ++i) {
    const std::string piece = stream.add(std::string(1, static_cast<char>(random_word(1, i))));
    for (std::string_view rest = piece; !rest.empty(); rest.remove_prefix(text::first_character(rest).bytes))
      ASSERT_GT(text::first_character(rest).bytes, 0) << i;
  }
}

}  // namespace
}  // namespace weft
