// One corpus, cut or packed into sequences.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "data/sampling/packing.hpp"
#include "io/tokens/corpus.hpp"
#include "model/batch.hpp"

namespace weft::data {

// A sequence of conversations ends with its last one. It is short instead of padded, so nothing needs
// masking.
class SequenceSource {
 public:
  // Refuses a corpus that gives no sequence.
  SequenceSource(std::unique_ptr<io::Corpus> corpus, int64_t seq_len, bool keeps_documents_apart,
                 bool truncates = false, bool are_pairs = false);

  const io::Corpus& corpus() const { return *corpus_; }
  int64_t sequences() const {
    if (are_pairs_) return corpus_->document_count();
    return packing_ ? packing_->sequences() : (corpus_->token_count() - 1) / seq_len_;
  }
  // The tokens in a sequence on average, as a share of the most.
  double fill() const;
  model::Sequence sequence(int64_t place) const;
  // The same, but in a pair the last token of the chosen answer is still among the inputs.
  model::Sequence as_one_text(int64_t place) const;
  // Those inputs, and the last target.
  std::vector<int32_t> tokens(int64_t place) const { return read(place).ids; }

  // For people: what that sequence holds; and what became of the conversations, if these are any.
  std::string contents(int64_t place) const;
  std::string packing_report() const;

 private:
  struct Marked {
    std::vector<int32_t> ids;
    std::vector<uint8_t> marks;
  };

  Marked read(int64_t place) const;

  std::unique_ptr<io::Corpus> corpus_;
  int64_t seq_len_;
  bool keeps_documents_apart_, truncates_, are_pairs_;
  std::optional<Packing> packing_;
};

}  // namespace weft::data
