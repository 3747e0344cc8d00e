// InternEvo's token files. Each line of X.bin is a document, a JSON object with an array `tokens`, and
// X.bin.meta is a NumPy table of each line's byte offset and token count.
#pragma once

#include "io/tokens/token_shard.hpp"

namespace weft::io {

// `path` is X.bin. Reads the whole table, and holds 8 bytes for every 64 documents.
std::unique_ptr<TokenShard> open_internevo(const std::filesystem::path& path, int64_t vocab_size);

}  // namespace weft::io
