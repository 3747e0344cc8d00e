// The readers of the formats in which trainers keep tokens, and joining many such files into one stream.
#pragma once

#include <functional>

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

// Linux allows a process 65,530 mappings by default, and a shard takes up to three.
constexpr int64_t kMostMappedShards = 4096;

// Opens shard `index`. `continues` says that tokens come before it. It is kept, and called from any thread.
using ShardOpener = std::function<std::unique_ptr<TokenShard>(int64_t index, bool continues)>;

// Opens each of the `count` shards once and shows it to `check`. Those past `most_mapped` are then closed,
// and opened again when they are read. The shards' remarks follow `remarks`.
std::unique_ptr<Corpus> join_shards(std::string name, std::vector<std::string> remarks, int64_t count,
                                    ShardOpener open, const std::function<void(TokenShard&)>& check,
                                    int64_t most_mapped = kMostMappedShards);

}  // namespace weft::io
