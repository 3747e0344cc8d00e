// BPE with byte fallback, and the settings of each step. The expected ids come from `tokenizers` 0.23.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>

#include "support/scratch.hpp"
#include "support/toy_tokenizer.hpp"

namespace weft::test {
namespace {

using TokenIds = std::vector<int32_t>;

constexpr std::string_view kLlama2 = R"({"normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})";

Json metaspace_rules(const char* scheme, bool split) {
  Json step = Json::object().set("type", "Metaspace").set("replacement", "▁");
  return fallback_rules().set("pre_tokenizer", step.set("prepend_scheme", scheme).set("split", split));
}

Json split_rules(const char* behavior, bool invert) {
  Json step = Json::object().set("type", "Split").set("pattern", Json::object().set("String", "▁"));
  return fallback_rules().set("pre_tokenizer", step.set("behavior", behavior).set("invert", invert));
}

Json added_token_rules(const char* flag) {
  const Json token = Json::object().set("content", "<s>").set("special", true).set(flag, true);
  return fallback_rules(kLlama2).set("added_tokens", Json::array().push(token));
}

Json model_rules(const char* key, const Json& value, int fallback_bytes) {
  Json rules = fallback_rules("{}", fallback_bytes);
  return rules.set("model", rules["model"].set(key, value));
}

TokenIds ids_under(const Json& rules, std::string_view text) { return toy_tokenizer(rules)->encode(text); }

TEST(TokenizerSteps, llama_2_prefixes_each_piece_and_falls_back_on_bytes) {
  EXPECT_EQ(ids_under(fallback_rules(kLlama2), "abb  é<s>ab\n"),
            (TokenIds{265, 260, 262, 261, 257, 265, 10}));
  EXPECT_EQ(ids_under(fallback_rules(kLlama2), " a漢"), (TokenIds{262, 259, 230, 188, 162}));
  EXPECT_EQ(ids_under(fallback_rules(kLlama2), ""), (TokenIds{}));
}

TEST(TokenizerSteps, metaspace_follows_its_scheme_and_split) {
  const char* text = "abb  é<s>ab\n";
  EXPECT_EQ(ids_under(metaspace_rules("always", true), text),
            (TokenIds{265, 260, 258, 258, 261, 257, 265, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("always", false), text), (TokenIds{265, 260, 262, 261, 257, 265, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("first", true), text),
            (TokenIds{265, 260, 258, 258, 261, 257, 264, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("first", false), text), (TokenIds{265, 260, 262, 261, 257, 264, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("never", true), text),
            (TokenIds{264, 260, 258, 258, 261, 257, 264, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("never", false), text), (TokenIds{264, 260, 262, 261, 257, 264, 10}));
  EXPECT_EQ(ids_under(metaspace_rules("first", false), "<s>a"), (TokenIds{257, 259}));
  EXPECT_EQ(ids_under(metaspace_rules("first", false), " a"), (TokenIds{263}));
}

TEST(TokenizerSteps, split_has_five_behaviors) {
  const char* text = "b▁a▁▁▁ab▁";
  EXPECT_EQ(ids_under(split_rules("Isolated", false), text),
            (TokenIds{260, 258, 259, 258, 258, 258, 264, 258}));
  EXPECT_EQ(ids_under(split_rules("Removed", false), text), (TokenIds{260, 259, 264}));
  EXPECT_EQ(ids_under(split_rules("Removed", true), text), (TokenIds{258, 258, 258, 258, 258}));
  EXPECT_EQ(ids_under(split_rules("MergedWithPrevious", false), text),
            (TokenIds{266, 259, 258, 258, 258, 264, 258}));
  EXPECT_EQ(ids_under(split_rules("MergedWithNext", false), text), (TokenIds{260, 263, 258, 258, 265, 258}));
  EXPECT_EQ(ids_under(split_rules("MergedWithNext", true), text),
            (TokenIds{266, 259, 258, 258, 258, 264, 258}));
  EXPECT_EQ(ids_under(split_rules("Contiguous", false), text), (TokenIds{260, 258, 259, 262, 258, 264, 258}));
}

TEST(TokenizerSteps, added_tokens_follow_their_flags) {
  const char* text = "a <s> b<s>\t<s>";
  EXPECT_EQ(ids_under(added_token_rules("lstrip"), text), (TokenIds{263, 257, 262, 260, 257, 257}));
  EXPECT_EQ(ids_under(added_token_rules("rstrip"), text), (TokenIds{263, 258, 257, 258, 260, 257, 257}));
  EXPECT_EQ(ids_under(added_token_rules("single_word"), text),
            (TokenIds{263, 258, 257, 262, 260, 60, 115, 62, 9, 257}));
  EXPECT_EQ(ids_under(added_token_rules("normalized"), text),
            (TokenIds{263, 257, 258, 260, 60, 115, 62, 9, 60, 115, 62}));
}

TEST(TokenizerSteps, a_character_with_no_byte_tokens_is_unknown_or_dropped) {
  const char* text = "a漢字!b漢";
  EXPECT_EQ(ids_under(model_rules("fuse_unk", true, 128), text), (TokenIds{259, 33, 256, 260, 256}));
  EXPECT_EQ(ids_under(model_rules("fuse_unk", false, 128), text), (TokenIds{259, 256, 33, 256, 260, 256}));
  EXPECT_EQ(ids_under(model_rules("byte_fallback", false, 128), text), (TokenIds{259, 256, 260, 256}));
  EXPECT_EQ(ids_under(model_rules("unk_token", Json(), 128), text), (TokenIds{259, 33, 260}));
}

TEST(TokenizerSteps, ignore_merges_takes_words_but_not_their_segments) {
  const auto tokenizer = toy_tokenizer(model_rules("ignore_merges", true, 256));
  EXPECT_EQ(tokenizer->encode("ba"), (TokenIds{267}));
  EXPECT_EQ(tokenizer->encode("ba\nba"), (TokenIds{260, 259, 10, 260, 259}));
}

TEST(TokenizerSteps, a_continuation_keeps_the_space_that_a_start_drops) {
  const TokenIds ids{265, 258, 0xe6, 0xbc, 0xa2, 257};
  const char* metaspace = R"({"decoder": {"type": "Sequence", "decoders": [
      {"type": "Metaspace", "replacement": "▁"}, {"type": "ByteFallback"}]}})";
  for (const Json& rules : {fallback_rules(), fallback_rules(metaspace)}) {
    const auto tokenizer = toy_tokenizer(rules);
    EXPECT_EQ(tokenizer->decode_start(ids), "ab 漢<s>");
    std::string streamed;
    for (const int32_t id : ids) streamed += tokenizer->decode({&id, 1});
    EXPECT_EQ(streamed, " ab 漢<s>");
  }
}

TEST(TokenizerSteps, offsets_are_those_of_the_text_before_it_was_rewritten) {
  using Ends = std::vector<size_t>;
  // ▁ é ▁ab <s> ▁ <0x0A>
  EXPECT_EQ(toy_tokenizer(fallback_rules(kLlama2))->encode_with_offsets("é ab<s>\n").ends,
            (Ends{0, 2, 5, 8, 8, 9}));
  const auto composing = toy_tokenizer(fallback_rules(R"({"normalizer": {"type": "NFC"}})"));
  EXPECT_EQ(composing->encode_with_offsets("be\u0301ab").ends, (Ends{1, 4, 6}));
  EXPECT_EQ(toy_tokenizer()->encode_with_offsets("ab a<e>").ends, (Ends{2, 4, 7}));
  EXPECT_EQ(text::load_tokenizer("bytes")->encode_with_offsets("a<|endoftext|>").ends, (Ends{1, 14}));
}

TEST(TokenizerSteps, a_text_that_is_one_word_still_streams) {
  std::string block;
  for (int i = 0; i < 1000; ++i) block += "ab 漢\n";
  const char* bytes_only =
      R"({"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}})";
  for (const Json& rules :
       {fallback_rules(kLlama2), metaspace_rules("first", false), toy_rules(bytes_only)}) {
    int blocks = 0;
    size_t largest_burst = 0;
    toy_tokenizer(rules)->encode_stream(
        [&] { return ++blocks <= 20 ? std::string_view(block) : ""; }, "text", 0,
        [&](auto ids) { largest_burst = std::max(largest_burst, ids.size()); });
    EXPECT_LT(largest_burst, 2 * block.size());
  }
}

TEST(TokenizerSteps, a_long_word_is_cut_only_where_no_merge_crosses) {
  std::string text;
  TokenIds expected;
  for (int i = 0; i < 1000; ++i) {
    text += "b▁é▁▁▁abé";
    expected.insert(expected.end(), {266, 261, 262, 265, 261});
  }
  EXPECT_TRUE(ids_under(fallback_rules(), text) == expected);
}

TEST(TokenizerSteps, random_texts_give_the_same_ids_whole_streamed_and_traced) {
  std::vector<Json> all{fallback_rules(kLlama2),
                        metaspace_rules("first", false),
                        metaspace_rules("always", true),
                        model_rules("fuse_unk", true, 128),
                        model_rules("unk_token", Json(), 128),
                        model_rules("ignore_merges", true, 256),
                        toy_rules(R"({"normalizer": {"type": "NFC"}})")};
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"})
    all.push_back(added_token_rules(flag));
  for (const char* behavior : {"Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"}) {
    for (const bool invert : {false, true}) all.push_back(split_rules(behavior, invert));
  }
  const std::vector<std::string> atoms{"a",      "b",   "b", " ", " ", "▁",      "\n",
                                       "\u3000", "<s>", "<", "é", "e", "\u0301", "漢"};
  std::mt19937 random(1);
  for (const Json& rules : all) {
    const auto tokenizer = toy_tokenizer(rules);
    for (int trial = 0; trial < 100; ++trial) {
      std::string text;
      for (size_t left = random() % (trial < 3 ? 4000 : 40); left > 0; --left)
        text += atoms[random() % atoms.size()];
      std::string_view rest = text;
      const auto next = [&] {
        const std::string_view part = rest.substr(0, 1 + random() % 5);
        rest.remove_prefix(part.size());
        return part;
      };
      TokenIds streamed;
      tokenizer->encode_stream(next, "text", 0,
                               [&](auto ids) { streamed.insert(streamed.end(), ids.begin(), ids.end()); });
      const text::IdsWithOffsets traced = tokenizer->encode_with_offsets(text);
      ASSERT_EQ(streamed, tokenizer->encode(text)) << text;
      ASSERT_EQ(streamed, traced.ids) << text;
      ASSERT_EQ(traced.ends.size(), traced.ids.size());
      ASSERT_TRUE(std::ranges::is_sorted(traced.ends) &&
                  (traced.ends.empty() || traced.ends.back() <= text.size()))
          << text;
    }
  }
}

TEST(TokenizerSteps, threads_and_tokenizers_do_not_mix_their_cached_words) {
  const auto bytes = toy_tokenizer();
  const auto characters = toy_tokenizer(fallback_rules());
  const auto work = [&] {
    for (int i = 0; i < 1000; ++i) {
      ASSERT_EQ(bytes->encode("ab"), TokenIds{kAb});
      ASSERT_EQ(characters->encode("ab"), TokenIds{264});
    }
  };
  const std::jthread other(work);
  work();
}

TEST(TokenizerSteps, settings_that_cannot_be_reproduced_are_refused_by_name) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"decoder": {"type": "Strip", "content": " ", "start": 1}})", "Strip"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}})", "one character"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "last"}})", "last"},
      {R"({"normalizer": {"type": "Prepend", "prepend": "a"},
           "pre_tokenizer": {"type": "Metaspace", "replacement": "_", "prepend_scheme": "first"}})",
       "first"},
      {R"({"added_tokens": [{"content": " a"}, {"content": "b", "rstrip": true}]})", "white space"}};
  for (const auto& entry : cases) {
    expect_refusal([&] { toy_tokenizer(fallback_rules(entry.first)); }, entry.second);
  }
  expect_refusal([] { toy_tokenizer(model_rules("unk_token", "?!", 0)); }, "?!");
  const Json prepend = Json::object().set("type", "Prepend").set("prepend", std::string(2000, 'a'));
  expect_refusal([&] { toy_tokenizer(fallback_rules().set("normalizer", prepend)); }, "times as long");
}

}  // namespace
}  // namespace weft::test
