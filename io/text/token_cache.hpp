// Raw text is tokenized once, into a token file named after the text's content and the tokenizer.
#pragma once

#include <filesystem>
#include <memory>

#include "io/text/corpus.hpp"

namespace weft {

// The text as one document: its encoding, then the end token. The cache is the first that can be written of
// $WEFT_CACHE_DIR, $XDG_CACHE_HOME/weft, ~/.cache/weft and a temporary folder of this user's.
std::unique_ptr<Corpus> open_cached_text(const std::filesystem::path& text, const Tokenizer& tokenizer,
                                         int64_t vocab_size);

}  // namespace weft
