// Small models of awkward sizes, and random documents to train them on.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "io/tokens/corpus.hpp"

namespace weft::test {

constexpr int32_t kTinyVocabulary = 61;  // Every family's vocab_size.

// Those of tests/golden/families. Between them they have every feature of the decoder, dropout included.
// Their large initializer_range keeps every layer's share of the gradient well above rounding.
std::vector<std::string> tiny_families();
// `changes` is a JSON object whose keys replace the family's.
Json tiny_config(const std::string& family, const std::string& changes = "{}");
// The same with widths that FP8 takes, also on two tensor ranks.
Json fp8_config(const std::string& family);

// Documents of 1 to 20 tokens, and no end to speak of.
std::unique_ptr<io::Corpus> random_documents();

}  // namespace weft::test
