// What the files beside tokenizer.json change. The ids are those of `AutoTokenizer` in transformers 5.17.
#include <gtest/gtest.h>

#include "data/tokenizer_fit.hpp"
#include "support/scratch.hpp"
#include "support/toy_tokenizer.hpp"
#include "text/chat/chat_encoder.hpp"

namespace weft::test {
namespace {

using FolderIds = std::vector<int32_t>;
constexpr int32_t kFirstNew = kEndMore + 1;

std::shared_ptr<const text::Tokenizer> load_folder(const text::TokenizerFiles& files,
                                                   std::optional<int32_t> model_end = {}) {
  const Scratch folder;
  for (const auto& [name, content] : files) folder.write(name, content);
  std::shared_ptr<const text::Tokenizer> tokenizer = text::load_tokenizer(folder.path(), model_end);
  const auto saved = text::tokenizer_from_files(tokenizer->files(), "checkpoint", model_end);
  EXPECT_EQ(saved->fingerprint(), tokenizer->fingerprint());
  return tokenizer;
}

text::TokenizerFiles toy_folder(text::TokenizerFiles beside) {
  beside["tokenizer.json"] = toy_rules().dump();
  return beside;
}

text::TokenizerFiles llama_folder(std::string_view settings) {
  const Json rules = fallback_rules(R"({"normalizer": {"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}})");
  const Json config = Json::object().set("tokenizer_class", "LlamaTokenizer").set("eos_token", "<s>");
  return {{"tokenizer.json", rules.dump()}, {"tokenizer_config.json", with_changes(config, settings).dump()}};
}

TEST(TokenizerFolder, tokens_that_only_other_files_list_are_found) {
  const auto ids = [](const text::TokenizerFiles& beside) {
    return load_folder(toy_folder(beside))->encode("<y><x> <e> ");
  };
  EXPECT_EQ(ids({{"tokenizer_config.json", R"({"added_tokens_decoder": {"1000": {"content": "<y>"},
      "266": {"content": "<x>"}, "264": {"content": "<e>", "special": true, "rstrip": true}}})"}}),
            (FolderIds{kFirstNew + 1, kFirstNew, ' ', kEnd}));
  const FolderIds both{kFirstNew + 1, kFirstNew, ' ', kEnd, ' '};
  EXPECT_EQ(ids({{"added_tokens.json", R"({"<y>": 267, "<x>": 266})"}}), both);
  EXPECT_EQ(
      ids({{"special_tokens_map.json", R"({"additional_special_tokens": ["<y>"], "pad_token": "<x>"})"}}),
      both);
  EXPECT_EQ(ids({{"tokenizer_config.json", R"({"pad_token": "<y>", "bos_token": {"content": "<x>"}})"}}),
            both);
  EXPECT_EQ(ids({{"tokenizer_config.json",
                  R"({"model_specific_special_tokens": {"x_token": "<x>", "y_token": "<y>"}})"}}),
            both);
  EXPECT_EQ(ids({{"tokenizer_config.json",
                  R"({"y_token": "<y>", "model_specific_special_tokens": {"x_token": "<x>"}})"}}),
            (FolderIds{kFirstNew, '<', 'x', '>', ' ', kEnd, ' '}));
}

TEST(TokenizerFolder, a_prefix_space_is_followed_where_the_file_has_further_steps) {
  const Json rules = toy_rules(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]}})");
  const auto ids = [&](bool adds_space) {
    const Json config =
        Json::object().set("tokenizer_class", "GPT2Tokenizer").set("add_prefix_space", adds_space);
    return load_folder({{"tokenizer.json", rules.dump()}, {"tokenizer_config.json", config.dump()}})
        ->encode("c12");
  };
  EXPECT_EQ(ids(true), (FolderIds{' ', 'c', k12}));
  EXPECT_EQ(ids(false), (FolderIds{'c', '1', '2'}));
}

TEST(TokenizerFolder, the_llama_class_decides_where_spaces_go) {
  constexpr int32_t kStart = 257, kA = 259, kSpacedA = 263;
  const auto ids = [](const text::TokenizerFiles& files) { return load_folder(files)->encode("a<s>a"); };
  EXPECT_EQ(ids(llama_folder(R"({"legacy": false, "add_bos_token": true})")),
            (FolderIds{kSpacedA, kStart, kA}));
  EXPECT_EQ(ids(llama_folder(R"({"legacy": true})")), (FolderIds{kSpacedA, kStart, kSpacedA}));
  EXPECT_EQ(ids(llama_folder(R"({"add_prefix_space": false})")), (FolderIds{kA, kStart, kA}));
  text::TokenizerFiles mistral = llama_folder(R"({"legacy": false})");
  mistral["config.json"] = R"({"model_type": "mistral"})";
  EXPECT_EQ(ids(mistral), (FolderIds{kSpacedA, kStart, kSpacedA}));
}

TEST(TokenizerFolder, left_over_truncation_and_padding_change_nothing) {
  const Json rules = toy_rules(R"({"truncation": {"max_length": 1}, "padding": {"strategy": {"Fixed": 8}}})");
  EXPECT_EQ(load_folder({{"tokenizer.json", rules.dump()}})->encode("ab12"), (FolderIds{kAb, k12}));
}

TEST(TokenizerFolder, a_vocabulary_and_merges_are_enough) {
  text::TokenizerFiles files{{"vocab.json", toy_rules()["model"]["vocab"].dump()},
                             {"merges.txt", "#version: 0.2\r\na b\r\n1 2\r\n"}};
  EXPECT_EQ(load_folder(files)->encode("ab12<|endoftext|>"), (FolderIds{kAb, k12, kXyz + 1}));
  EXPECT_EQ(load_folder(files)->end_token(), kXyz + 1);
  files["tokenizer_config.json"] = R"({"tokenizer_class": "GPT2Tokenizer", "add_bos_token": true})";
  EXPECT_EQ(load_folder(files)->encode("ab"), (FolderIds{kXyz + 1, kAb}));
  files["tokenizer_config.json"] = R"({"tokenizer_class": "Qwen2Tokenizer"})";
  EXPECT_EQ(load_folder(files)->encode("ab12"), (FolderIds{kAb, '1', '2'}));
  files["tokenizer_config.json"] = R"({"tokenizer_class": "RobertaTokenizer"})";
  expect_refusal([&] { load_folder(files); }, "save_pretrained");
}

TEST(TokenizerFolder, a_default_end_id_is_not_taken_on_trust) {
  const auto end_of = [](const std::vector<std::string>& markers, int32_t model_end) {
    Json added = Json::array();
    for (const std::string& marker : markers)
      added.push(Json::object().set("content", marker).set("special", true));
    return load_folder({{"tokenizer.json", toy_rules().set("added_tokens", added).dump()}}, model_end)
        ->end_token();
  };
  EXPECT_EQ(end_of({"<x>", "<|endoftext|>"}, 2), kEnd + 1);
  EXPECT_EQ(end_of({"<s>", "</s>"}, kEnd), kEnd + 1);
  EXPECT_EQ(end_of({"[PAD]", "<stop>"}, 2), kEnd + 1);
  EXPECT_EQ(end_of({"<|endoftext|>", "<|im_end|>"}, kEnd + 1), kEnd + 1);
  EXPECT_EQ(end_of({}, 2), std::nullopt);
  EXPECT_EQ(text::tokenizer_from_files(toy_folder({}), "an old checkpoint", 2)->end_token(), 2);
  EXPECT_EQ(end_of({}, '\n'), '\n');
}

// The values were printed by release e96c9fd. Its runs find their cached ids by them.
TEST(TokenizerFolder, the_first_rules_keep_their_fingerprints) {
  const auto first = [](const text::TokenizerFiles& files, std::string_view setting) {
    const auto tokenizer = load_folder(files, 2);
    return tokenizer->first_rules_fingerprint() + " " +
           text::ChatEncoder(*tokenizer, setting).first_rules_fingerprint();
  };
  const text::TokenizerFiles listed =
      toy_folder({{"tokenizer_config.json", R"({"eos_token": "<e>", "pad_token": "<|im_end|>",
      "chat_template": [{"name": "default", "template": "d"}, {"name": "tool_use", "template": "t"}]})"},
                  {"special_tokens_map.json", R"({"eos_token": "<e>>!", "bos_token": "<b>"})"},
                  {"additional_chat_templates/tool_use.jinja", "u"}});
  EXPECT_EQ(first(toy_folder({}), ""), "52b5451f0f59280c94cb195b30c6726f 44a42493c669d8382244253d2a1d859d");
  EXPECT_EQ(first(llama_folder("{}"), "mistral"),
            "6b7aa6d4336fdbc07a6bffeeee461eea e8aa2b7c53b093ded12ec7f4557614e2");
  EXPECT_EQ(first(listed, ""), "233160d89e219cbe855e172acdfaf9aa bac3f8e224fab993b1ab6784d0d9c55d");
  EXPECT_EQ(first(listed, "chatml"), "233160d89e219cbe855e172acdfaf9aa aa112a94a52a5571ea266fbec8eedda5");
  EXPECT_EQ(first(listed, "qwen3"), "233160d89e219cbe855e172acdfaf9aa 331c2a79c5b77b994717166d6cf69bf7");
  EXPECT_EQ(first(listed, "llama3"), "233160d89e219cbe855e172acdfaf9aa 60c3bea04a7c02e382e8b6be05c1404b");
  EXPECT_NE(load_folder(listed)->fingerprint(), load_folder(listed)->first_rules_fingerprint());
}

TEST(TokenizerFolder, token_files_of_the_first_rules_still_fit) {
  const auto fit = [](const text::TokenizerFiles& files) {
    const auto tokenizer = load_folder(files);
    const io::TokenFileInfo info = data::token_info_for(tokenizer->first_rules(), "old");
    return data::fit_of(info, *text::tokenizer_from_files(tokenizer->files(), "checkpoint"));
  };
  EXPECT_EQ(fit(llama_folder("{}")), data::TokenizerFit::first_rules);
  EXPECT_EQ(fit(toy_folder({{"tokenizer_config.json", R"({"eos_token": "<e>"})"}})),
            data::TokenizerFit::fits);
  EXPECT_EQ(data::fit_of(data::token_info_for(*toy_tokenizer(), "toy"), *load_folder(llama_folder("{}"))),
            data::TokenizerFit::other);
}

}  // namespace
}  // namespace weft::test
