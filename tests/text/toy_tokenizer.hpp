// A tokenizer.json small enough to work out by hand.
#pragma once

#include <memory>
#include <string_view>

#include "io/json.hpp"
#include "io/text/tokenizer.hpp"

namespace weft::test {

// Bytes are their own ids. The merges, in order of rank, and the added tokens follow.
enum ToyId : int32_t { kBc = 256, kAb, kAa, kAaaa, kSpaceA, kTwoSpaces, k12, kXyz, kEnd, kEndMore };

// GPT-2's rules, with the entries of the JSON object `changes` replaced.
inline Json toy_rules(std::string_view changes = "{}") {
  Json rules = Json::parse(load_tokenizer("bytes")->files().at("tokenizer.json"), "bytes");
  Json vocab = rules["model"]["vocab"];
  int32_t id = kBc;
  for (const char* token : {"bc", "ab", "aa", "aaaa", "Ġa", "ĠĠ", "12", "xyz"}) vocab.set(token, id++);
  const Json merges = Json::parse(R"(["b c", "a b", ["a", "a"], "aa aa", "Ġ a", "Ġ Ġ", "1 2"])", "merges");
  rules.set("model", Json::object().set("vocab", vocab).set("merges", merges));
  for (const std::string_view text : {std::string_view(R"({
         "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
         "added_tokens": [{"id": 264, "content": "<e>", "special": true},
                          {"id": 265, "content": "<e>>!", "special": true}]})"),
                                      changes}) {
    const Json entries = Json::parse(text, "changes");
    for (const std::string& key : entries.keys()) rules.set(key, entries[key]);
  }
  return rules;
}

inline std::shared_ptr<const Tokenizer> toy_tokenizer(const Json& rules = toy_rules()) {
  return tokenizer_from_files({{"tokenizer.json", rules.dump()}}, "toy", kEnd);
}

}  // namespace weft::test
