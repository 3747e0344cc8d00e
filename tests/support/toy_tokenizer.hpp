// Two tokenizer.json files small enough to work out by hand.
#pragma once

#include <fmt/format.h>

#include <memory>
#include <string_view>

#include "base/json.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::test {

// Bytes are their own ids. The merges, in order of rank, and the added tokens follow.
enum ToyId : int32_t { kBc = 256, kAb, kAa, kAaaa, kSpaceA, kTwoSpaces, k12, kXyz, kEnd, kEndMore };

inline Json with_changes(Json rules, std::string_view changes) {
  const Json entries = Json::parse(changes, "changes");
  for (const std::string& key : entries.keys()) rules.set(key, entries[key]);
  return rules;
}

// GPT-2's rules, with the entries of the JSON object `changes` replaced.
inline Json toy_rules(std::string_view changes = "{}") {
  Json rules = Json::parse(text::load_tokenizer("bytes")->files().at("tokenizer.json"), "bytes");
  Json vocab = rules["model"]["vocab"];
  int32_t id = kBc;
  for (const char* token : {"bc", "ab", "aa", "aaaa", "Ġa", "ĠĠ", "12", "xyz"}) vocab.set(token, id++);
  const Json merges = Json::parse(R"(["b c", "a b", ["a", "a"], "aa aa", "Ġ a", "Ġ Ġ", "1 2"])", "merges");
  rules.set("model", Json::object().set("vocab", vocab).set("merges", merges));
  rules = with_changes(rules, R"({
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
      "added_tokens": [{"id": 264, "content": "<e>", "special": true},
                       {"id": 265, "content": "<e>>!", "special": true}]})");
  return with_changes(rules, changes);
}

// Llama 2's model and decoder, with no normalizer and no pre-tokenizer. The byte tokens have their bytes as
// ids, and those from `fallback_bytes` on are spelled so that they do not serve.
inline Json fallback_rules(std::string_view changes = "{}", int fallback_bytes = 256) {
  const Json rules = Json::parse(R"({
      "added_tokens": [{"id": 257, "content": "<s>", "special": true}],
      "decoder": {"type": "Sequence", "decoders": [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
        {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
      "model": {"type": "BPE", "unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true,
        "vocab": {"<unk>": 256, "<s>": 257, "▁": 258, "a": 259, "b": 260, "é": 261, "▁▁": 262, "▁a": 263,
                  "ab": 264, "▁ab": 265, "b▁": 266, "ba": 267},
        "merges": ["▁ ▁", "▁ a", "▁a b", "a b", "b ▁"]}})",
                                 "fallback");
  Json vocab = rules["model"]["vocab"];
  for (int byte = 0; byte < 256; ++byte) {
    vocab.set(fmt::format("<{}{:02X}>", byte < fallback_bytes ? "0x" : "unused", byte), byte);
  }
  return with_changes(Json(rules).set("model", rules["model"].set("vocab", vocab)), changes);
}

inline std::shared_ptr<const text::Tokenizer> toy_tokenizer(const Json& rules = toy_rules()) {
  return text::tokenizer_from_files({{"tokenizer.json", rules.dump()}}, "toy", kEnd);
}

}  // namespace weft::test
