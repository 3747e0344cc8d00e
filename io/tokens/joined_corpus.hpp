// Many token files as one stream.
#pragma once

#include <functional>

#include "io/tokens/token_shard.hpp"

namespace weft::io {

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
