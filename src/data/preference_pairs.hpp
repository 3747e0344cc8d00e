// DPO's data: records of a prompt, a chosen answer and a rejected one. See docs/reference/formats.md.
#pragma once

#include "data/open_corpus.hpp"

namespace weft::data {

// Tokenizes into memory. Each document is a pair: the prompt with the chosen answer, and then, marked as a
// start too, the prompt with the rejected one. Neither has more than `most_tokens`: a longer pair is left
// out, or with `truncates` cut.
std::unique_ptr<io::Corpus> open_pairs(const fs::path& path, const CorpusOptions& options,
                                       int64_t most_tokens, bool truncates);

}  // namespace weft::data
