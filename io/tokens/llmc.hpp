// llm.c's token files: a header of 256 i32 (magic, version, token count), then the tokens. There is no index.
#pragma once

#include "io/tokens/token_shard.hpp"

namespace weft::io {

bool has_llmc_magic(const std::filesystem::path& path);

// The token before each document of the data set that begins with this file.
std::optional<int32_t> llmc_delimiter(const std::filesystem::path& path,
                                      std::optional<int32_t> model_end_token);

// llm.c cuts its shards anywhere, so one that `continues` another may begin inside a document.
std::unique_ptr<TokenShard> open_llmc(const std::filesystem::path& path, int64_t vocab_size,
                                      std::optional<int32_t> delimiter, bool continues);

}  // namespace weft::io
