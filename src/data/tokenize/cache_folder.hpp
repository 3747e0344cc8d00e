// The folder that holds cached tokens, and its entries.
//
// An entry is KEY.bin, KEY.idx, for conversations KEY.loss and KEY.info, KEY.remarks, and KEY.sum, which
// holds the hashes of the others. Every builder makes the same bytes, so locks only save work: the cache
// stays right on a file system without them.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "io/records/raw_files.hpp"

namespace weft::data {

class TokenCache {
 public:
  struct Recipe {
    std::string settings;  // Changes with all but the files that changes the tokens.
    std::vector<std::string> suffixes;
    std::function<std::string()> content_key;  // It hashes the files.
    // Writes the files of `suffixes` under `prefix`, with `parts` as its own folder. Empty to only look.
    std::function<void(const std::filesystem::path& prefix, const std::filesystem::path& parts)> build{};
  };

  explicit TokenCache(Recipe recipe) : recipe_(std::move(recipe)) {}

  // The prefix of the complete entry for these files. Empty if there is none, and the recipe builds none.
  std::filesystem::path obtain(const std::vector<io::RawFile>& files) const;

 private:
  std::filesystem::path obtain_by_content() const;
  void build(const std::filesystem::path& entry) const;
  std::string checksums(const std::filesystem::path& prefix) const;
  bool is_intact(const std::filesystem::path& entry) const;
  std::string entry_stamps(const std::filesystem::path& entry) const;
  std::optional<std::filesystem::path> noted_entry(const std::filesystem::path& note) const;

  Recipe recipe_;
};

}  // namespace weft::data
