// Training data as one stream of tokens: all documents, joined in order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/tokenizer/tokenizer.hpp"

namespace weft {

class Json;

// The bits of a token's mark.
constexpr uint8_t kStartsDocument = 1;
constexpr uint8_t kUnscored = 2;  // As a target. It is still fed to the model.

// Immutable, so threads may share one.
class Corpus {
 public:
  virtual ~Corpus() = default;

  virtual int64_t token_count() const = 0;
  // Empty documents count. A file with no index is scanned, once, by this call or the next.
  virtual int64_t document_count() const = 0;
  // The position of a document's first token; for index == document_count(), token_count().
  virtual int64_t document_start(int64_t index) const;
  // For people: "corpus.bin: 1,200 tokens in 3 documents".
  virtual std::string description() const = 0;
  // Changes with the data and not with its path. Of a large token file it sees only the size and samples
  // spread over it.
  virtual std::string identity() const = 0;
  // Overwrites `ids` with tokens [begin, begin + ids.size()), which must exist, and `marks`, of the same
  // size, with their marks. Refuses damage and ids outside the vocabulary.
  virtual void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const = 0;

  // Then each document is one conversation.
  virtual bool holds_conversations() const { return false; }
  virtual std::optional<int32_t> end_of_turn() const { return {}; }
  // The text of the template that the conversations were encoded with, if it is known.
  virtual std::string chat_template() const { return {}; }
  // For people, a line each: what of the data is not trained on, or is doubtful.
  virtual std::vector<std::string> remarks() const { return {}; }
  // A document's index before any were filtered out.
  virtual int64_t unfiltered_index(int64_t index) const { return index; }
  // Whether these are ids that the first release cached; see CorpusOptions.
  virtual bool has_first_rules() const { return false; }
  // Adds what `weft inspect` shows, without scanning.
  virtual void add_facts(Json& facts) const;
};

struct CorpusOptions {
  int64_t vocab_size = 0;  // The model's.
  uint64_t seed = 0;       // For "synthetic".
  // Called for raw text and for token files that record a tokenizer, and not kept. May refuse, or give null
  // if there is no tokenizer.
  std::function<std::shared_ptr<const Tokenizer>()> tokenizer{};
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
std::unique_ptr<Corpus> open_corpus(const std::filesystem::path& path, const CorpusOptions& options);

bool holds_token_files(const std::filesystem::path& folder);

}  // namespace weft
