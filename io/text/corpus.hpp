// Training data as one stream of tokens: all documents, joined in order.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "io/text/tokenizer.hpp"

namespace weft {

// Immutable, so threads may share one.
class Corpus {
 public:
  virtual ~Corpus() = default;

  virtual int64_t token_count() const = 0;
  // Empty documents count.
  virtual int64_t document_count() const = 0;
  // For people: "corpus.bin: 1,200 tokens in 3 documents".
  virtual std::string description() const = 0;
  // Changes with the data and not with its path. Takes O(1) time, so of a large token file it sees only the
  // sizes and samples spread over it.
  virtual std::string identity() const = 0;
  // Overwrites `ids` with tokens [begin, begin + ids.size()), which must exist, and `starts_document`, of the
  // same size, with 1 at each document's first token and 0 elsewhere. Refuses damage and ids outside the
  // vocabulary.
  virtual void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> starts_document) const = 0;
};

struct CorpusOptions {
  int64_t vocab_size = 0;  // The model's.
  uint64_t seed = 0;       // For "synthetic".
  // Called for raw text alone, and not kept. May refuse, or give null if there is no tokenizer.
  std::function<std::shared_ptr<const Tokenizer>()> tokenizer;
};

// `path` is a Megatron token file's prefix, .bin or .idx; a raw .txt file; or exactly "synthetic". Text is
// tokenized once into a cache, which any number of processes may share.
std::unique_ptr<Corpus> open_corpus(const std::filesystem::path& path, const CorpusOptions& options);

}  // namespace weft
