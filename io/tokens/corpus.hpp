// Training data as one stream of tokens: all documents, joined in order.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/json.hpp"
#include "io/tokens/token_info.hpp"

namespace weft::io {

// The bits of a token's mark.
constexpr uint8_t kStartsDocument = 1;
constexpr uint8_t kNoLoss = 2;  // As a target. It is still fed to the model.

// Immutable, so threads may share one.
class Corpus {
 public:
  virtual ~Corpus() = default;

  virtual int64_t token_count() const = 0;
  // Empty documents count. A file with no index is scanned, once, by this call or the next.
  virtual int64_t document_count() const = 0;
  // The position of a document's first token; for index == document_count(), token_count().
  virtual int64_t document_start(int64_t index) const {
    WEFT_ASSERT(document_count() == 1);
    return index == 0 ? 0 : token_count();
  }
  // For people: "corpus.bin: 1,200 tokens in 3 documents".
  virtual std::string description() const = 0;
  // Changes with the data and not with its path. Of a large token file it sees only the size and samples
  // spread over it.
  virtual std::string identity() const = 0;
  // Overwrites `ids` with tokens [begin, begin + ids.size()), which must exist, and `marks`, of the same
  // size, with their marks. Refuses damage and ids outside the vocabulary.
  virtual void read(int64_t begin, std::span<int32_t> ids, std::span<uint8_t> marks) const = 0;

  // What the token file records of its making, if anything.
  const std::optional<TokenFileInfo>& info() const { return info_; }
  // Then each document is one conversation.
  bool holds_conversations() const { return info_ && info_->conversations; }
  std::optional<int32_t> end_of_turn() const { return info_ ? info_->end_of_turn : std::nullopt; }
  // The text of the template that the conversations were encoded with, if it is known.
  std::string chat_template() const { return info_ ? info_->chat_template : ""; }

  // For people, a line each: what of the data is not trained on, or is doubtful.
  const std::vector<std::string>& remarks() const { return remarks_; }
  void add_remark(std::string remark) { remarks_.push_back(std::move(remark)); }
  // A document's index before any were filtered out.
  virtual int64_t unfiltered_index(int64_t index) const { return index; }
  // Whether these are ids that the first release cached; see CorpusOptions.
  bool has_first_rules() const { return has_first_rules_; }
  // Adds what `weft inspect` shows, without scanning.
  virtual void add_facts(Json& facts) const {
    facts.set("tokens", token_count()).set("documents", document_count());
  }

 protected:
  std::optional<TokenFileInfo> info_;
  std::vector<std::string> remarks_;
  bool has_first_rules_ = false;
};

}  // namespace weft::io
