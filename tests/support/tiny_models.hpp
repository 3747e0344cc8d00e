// Small models of awkward sizes, and random documents to train them on.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/json.hpp"
#include "io/tokens/corpus.hpp"

namespace weft::test {

constexpr int32_t kTinyVocabulary = 61;

// Between them, the families have every feature of the decoder, dropout included.
const std::vector<std::string>& tiny_families();
// `changes` is a JSON object whose keys replace the family's.
Json tiny_config(const std::string& family, const std::string& changes = "{}");

// Documents of 1 to 20 tokens, and no end to speak of.
std::unique_ptr<io::Corpus> random_documents();

}  // namespace weft::test
