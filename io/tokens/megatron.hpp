// Megatron-LM's token files. PREFIX.bin holds the tokens, and PREFIX.idx cuts them into sequences and groups
// the sequences into documents. weft adds PREFIX.info and, for conversations, PREFIX.loss.
#pragma once

#include "io/tokens/token_shard.hpp"

namespace weft::io {

// Maps the files and checks their ends, in O(1) time. The rest is checked as it is read. `name` stands for
// the data in the description and in messages about ids.
std::unique_ptr<TokenShard> open_megatron(const std::filesystem::path& prefix, int64_t vocab_size,
                                          std::string name);

}  // namespace weft::io
