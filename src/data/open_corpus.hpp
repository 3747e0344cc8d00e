// Opening whatever a path of data.train or data.valid names.
#pragma once

#include <functional>
#include <map>

#include "io/files.hpp"
#include "io/tokens/corpus.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::data {

struct CorpusOptions {
  int64_t vocab_size = 0;  // The model's.
  uint64_t seed = 0;       // For "synthetic".
  // Called for raw text and for token files that record a tokenizer, and not kept. May refuse, or give null
  // if there is no tokenizer.
  std::function<std::shared_ptr<const text::Tokenizer>()> tokenizer{};
  std::string chat_template{};                   // data.chat_template
  std::optional<int32_t> delimiter{};            // The model's end token, for token files that have no index.
  std::map<std::string, std::string> columns{};  // data.columns
  bool may_lack_columns = false;                 // They may be meant for another source.
  bool skips_bad_records = false;
  bool for_validation = false;  // Chooses among a folder's splits.
  // For a run that the first release began: raw data keeps the ids of then, while they are in the cache.
  bool keeps_first_rules = false;
};

// `path` is a token file or its prefix, raw data, a folder or glob of either, or exactly "synthetic". Raw
// data is tokenized once into a cache, which any number of processes may share.
std::unique_ptr<io::Corpus> open_corpus(const fs::path& path, const CorpusOptions& options);

bool holds_token_files(const fs::path& folder);

}  // namespace weft::data
