// The tokenizers, on ids worked out by hand.
#include "text/tokenizer/tokenizer.hpp"

#include <gtest/gtest.h>

#include "support/scratch.hpp"
#include "support/toy_tokenizer.hpp"

namespace weft::test {
namespace {

using Ids = std::vector<int32_t>;

constexpr std::string_view kEveryStep = R"({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "\\s*[\\r\\n]+"}, "behavior": "Isolated"},
    {"type": "Digits", "individual_digits": true},
    {"type": "ByteLevel", "add_prefix_space": true}]},
  "post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "t"}}],
    "special_tokens": {"s": {"ids": [265]}, "t": {"ids": [264]}}}})";

Json with_model_option(std::string_view key, const Json& value) {
  Json rules = toy_rules();
  return rules.set("model", rules["model"].set(key, value));
}

TEST(Tokenizer, bytes_takes_anything_and_is_rebuilt_from_its_files) {
  const auto bytes = text::load_tokenizer("bytes");
  const auto rebuilt = text::tokenizer_from_files(bytes->files(), "checkpoint");
  EXPECT_EQ(rebuilt->encode("a\xff"), (Ids{'a', 255}));
  EXPECT_EQ(rebuilt->decode(Ids{'a', 300, -1, 256}), "a<|endoftext|>");
  EXPECT_EQ(rebuilt->vocab_size(), 257);
  EXPECT_EQ(rebuilt->end_token(), 256);
  EXPECT_EQ(rebuilt->fingerprint(), bytes->fingerprint());
}

TEST(Tokenizer, merges_go_by_rank_then_from_the_left) {
  EXPECT_EQ(toy_tokenizer()->encode("abc"), (Ids{'a', kBc}));
  EXPECT_EQ(toy_tokenizer()->encode("aaaaaaa"), (Ids{kAaaa, kAa, 'a'}));
}

TEST(Tokenizer, the_last_space_of_a_run_joins_the_next_word) {
  EXPECT_EQ(toy_tokenizer()->encode("x   a  "), (Ids{'x', kTwoSpaces, kSpaceA, kTwoSpaces}));
  // U+180E is not white space, so the space before it belongs to it.
  EXPECT_EQ(toy_tokenizer()->encode("  \u180e"), (Ids{' ', ' ', 0xe1, 0xa0, 0x8e}));
}

TEST(Tokenizer, the_longest_added_token_wins) {
  const auto tokenizer = toy_tokenizer();
  const Ids ids{'a', kEndMore, kEnd, '>', '<', 'e'};
  EXPECT_EQ(tokenizer->encode("a<e>>!<e>><e"), ids);
  EXPECT_EQ(tokenizer->decode(ids), "a<e>>!<e>><e");
  EXPECT_EQ(tokenizer->decode(Ids{kSpaceA, 9999, 0xe4}), " a\xe4");
  EXPECT_EQ(tokenizer->vocab_size(), kEndMore + 1);
}

TEST(Tokenizer, ignore_merges_takes_a_known_word_whole) {
  EXPECT_EQ(toy_tokenizer()->encode("xyz"), (Ids{'x', 'y', 'z'}));
  EXPECT_EQ(toy_tokenizer(with_model_option("ignore_merges", true))->encode("xyz"), Ids{kXyz});
}

TEST(Tokenizer, normalizer_pre_tokenizers_and_template_all_apply) {
  const auto tokenizer = toy_tokenizer(toy_rules(kEveryStep));
  EXPECT_EQ(tokenizer->encode("e\u030112"), (Ids{kEndMore, ' ', 0xc3, 0xa9, ' ', '1', ' ', '2', kEnd}));
  EXPECT_EQ(tokenizer->encode(""), (Ids{kEndMore, kEnd}));
  EXPECT_EQ(tokenizer->encode_bare("a<e>"), (Ids{kSpaceA, kEnd}));
  EXPECT_EQ(tokenizer->id_of("<e>"), kEnd);
  EXPECT_EQ(tokenizer->id_of("<f>"), std::nullopt);
}

TEST(Tokenizer, ids_do_not_depend_on_where_a_stream_is_cut) {
  const std::string_view text =
      "aaaaa we'll  12<e>>!a <e>> \n \r\n  abc e\u0323\u0302 漢字🙂\u1100\u1161 <e>   ";
  for (const Json& rules : {toy_rules(), toy_rules(kEveryStep)}) {
    const auto tokenizer = toy_tokenizer(rules);
    for (size_t size = 1; size < text.size(); ++size) {
      std::string_view rest = text;
      const auto next = [&] {
        const std::string_view part = rest.substr(0, size);
        rest.remove_prefix(part.size());
        return part;
      };
      Ids ids;
      tokenizer->encode_stream(next, "text", 0,
                               [&](auto more) { ids.insert(ids.end(), more.begin(), more.end()); });
      EXPECT_EQ(ids, tokenizer->encode(text)) << "in parts of " << size;
    }
  }
}

TEST(Tokenizer, a_word_of_a_million_letters_is_merged) {
  EXPECT_TRUE(toy_tokenizer()->encode(std::string(1'000'000, 'a')) == Ids(250'000, kAaaa));
}

TEST(Tokenizer, invalid_utf8_is_refused_with_its_offset) {
  for (const char* text : {"ab\xff....", "ab\xe4\xb8", "ab\xed\xa0\x80", "ab\xc0\x80"}) {
    expect_refusal([&] { toy_tokenizer()->encode(text, "x.txt"); },
                   "x.txt is not valid UTF-8 at byte offset 2");
  }
}

TEST(Tokenizer, what_is_not_implemented_is_refused_by_name) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"normalizer": {"type": "NFKC"}})", "NFKC"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Doubled"}})", "Doubled"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "\\ba"}}})",
       "\\b"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "a*"}}})",
       "empty"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"model": {"type": "Unigram"}})", "Unigram"}};
  for (const auto& entry : cases)
    expect_refusal([&] { toy_tokenizer(toy_rules(entry.first)); }, entry.second);
  expect_refusal([] { toy_tokenizer(with_model_option("dropout", 0.1)); }, "dropout");
  expect_refusal([] { toy_tokenizer(with_model_option("merges", Json::array().push("q r"))); }, "\"qr\"");
}

TEST(Tokenizer, the_nearest_file_names_the_end_token_and_the_files_keep_it) {
  const Scratch folder;
  folder.write("tokenizer.json", toy_rules().dump());
  const auto expect_end = [&](int32_t expected) {
    const auto tokenizer = text::load_tokenizer(folder.path(), kAb);
    const auto rebuilt = text::tokenizer_from_files(tokenizer->files(), "checkpoint");
    EXPECT_EQ(tokenizer->end_token(), expected);
    EXPECT_EQ(rebuilt->end_token(), expected);
    EXPECT_EQ(rebuilt->fingerprint(), tokenizer->fingerprint());
  };
  EXPECT_EQ(text::load_tokenizer(folder / "tokenizer.json")->end_token(), std::nullopt);
  expect_end(kAb);
  folder.write("config.json", R"({"eos_token_id": [264, 265]})");
  expect_end(kEnd);
  folder.write("special_tokens_map.json", R"({"eos_token": {"content": "<e>>!"}})");
  expect_end(kEndMore);
  std::filesystem::remove(folder / "special_tokens_map.json");
  folder.write("tokenizer_config.json", R"({"eos_token": "xyz"})");
  expect_end(kXyz);
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  expect_end(kEndMore + 1);
}

}  // namespace
}  // namespace weft::test
