// Raw data is tokenized once, into a token file named after its content and the tokenizer.
#pragma once

#include <memory>
#include <vector>

#include "data/open_corpus.hpp"
#include "io/files.hpp"

namespace weft::data {

// The documents or conversations of the files, in order, as `weft tokenize` encodes them. The cache is the
// first that can be written of $WEFT_CACHE_DIR, $XDG_CACHE_HOME/weft, ~/.cache/weft and a temporary folder of
// this user's. `remarks` are those on the choice of the files.
std::unique_ptr<io::Corpus> open_cached_text(const std::vector<fs::path>& paths,
                                             const text::Tokenizer& tokenizer, const CorpusOptions& options,
                                             std::vector<std::string> remarks = {});

// The tokens that the first release cached for those of the files that it read. Null if they are gone.
std::unique_ptr<io::Corpus> open_first_rules_cache(std::vector<fs::path> paths,
                                                   const text::Tokenizer& tokenizer,
                                                   const CorpusOptions& options);

}  // namespace weft::data
