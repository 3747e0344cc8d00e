// The token files of datatrove and nanotron. X.ds holds the tokens, X.ds.index each document's end (u64, in
// tokens), X.ds.metadata the tokenizer, the token width and the count, and X.ds.loss which tokens are scored.
#pragma once

#include "io/tokens/token_shard.hpp"

namespace weft::io {

// `path` is X.ds. Only if there is no index does `delimiter` end the documents.
std::unique_ptr<TokenShard> open_datatrove(const std::filesystem::path& path, int64_t vocab_size,
                                           std::optional<int32_t> delimiter);

}  // namespace weft::io
