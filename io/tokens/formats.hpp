// The readers of the formats in which trainers keep tokens.
#pragma once

#include "io/tokens/token_shard.hpp"

namespace weft::io {

// Megatron-LM's token files. PREFIX.bin holds the tokens, and PREFIX.idx cuts them into sequences and groups
// the sequences into documents. weft adds PREFIX.info and, for conversations, PREFIX.loss.
//
// Maps the files and checks their ends, in O(1) time. The rest is checked as it is read. `name` stands for
// the data in the description and in messages about ids.
std::unique_ptr<TokenShard> open_megatron(const fs::path& prefix, int64_t vocab_size, std::string name);

// The token files of datatrove and nanotron. X.ds holds the tokens, X.ds.index each document's end (u64, in
// tokens), X.ds.metadata the tokenizer, the token width and the count, and X.ds.loss the loss mask.
//
// `path` is X.ds. Only if there is no index does `delimiter` end the documents.
std::unique_ptr<TokenShard> open_datatrove(const fs::path& path, int64_t vocab_size,
                                           std::optional<int32_t> delimiter);

// InternEvo's token files. Each line of X.bin is a document, a JSON object with an array `tokens`, and
// X.bin.meta is a NumPy table of each line's byte offset and token count.
//
// `path` is X.bin. Reads the whole table, and holds 8 bytes for every 64 documents.
std::unique_ptr<TokenShard> open_internevo(const fs::path& path, int64_t vocab_size);

// llm.c's token files: a header of 256 i32 (magic, version, token count), then the tokens. There is no index.
bool has_llmc_magic(const fs::path& path);

// The token before each document of the data set that begins with this file.
std::optional<int32_t> llmc_delimiter(const fs::path& path, std::optional<int32_t> model_end_token);

// llm.c cuts its shards anywhere, so one that `continues` another may begin inside a document.
std::unique_ptr<TokenShard> open_llmc(const fs::path& path, int64_t vocab_size,
                                      std::optional<int32_t> delimiter, bool continues);

}  // namespace weft::io
