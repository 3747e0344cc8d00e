// The folder that holds cached tokens, and its entries.
//
// An entry is KEY.bin, KEY.idx, for conversations KEY.loss and KEY.info, KEY.remarks, and KEY.sum, which
// holds the hashes of the others. Every builder makes the same bytes, so locks only save work: the cache
// stays right on a file system without them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "io/records/raw_files.hpp"

namespace weft::data {

struct CacheRecipe {
  std::string settings;  // Changes with all but the files that changes the tokens.
  std::vector<std::string> suffixes;
  std::function<std::string()> content_key;  // It hashes the files.
  // Writes the files of `suffixes` under `prefix`, with `parts` as its own folder. Empty to only look.
  std::function<void(const fs::path& prefix, const fs::path& parts)> build{};
};

// The prefix of the complete entry for these files. Empty if there is none, and the recipe builds none.
fs::path obtain_cache_entry(const CacheRecipe& recipe, const std::vector<io::RawFile>& files);

// A hash of every byte.
std::string hash_file(const fs::path& path);

}  // namespace weft::data
