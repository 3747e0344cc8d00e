// One corpus, cut or packed into windows.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "io/corpus/corpus.hpp"
#include "model/batch.hpp"
#include "train/data/packing.hpp"

namespace weft {

// A window of conversations ends with its last one. It is short instead of padded, so nothing needs masking.
class WindowSource {
 public:
  // Refuses a corpus that gives no window.
  WindowSource(std::unique_ptr<Corpus> corpus, int64_t seq_len, bool keeps_documents_apart,
               bool truncates = false);

  const Corpus& corpus() const { return *corpus_; }
  int64_t windows() const { return packing_ ? packing_->windows() : (corpus_->token_count() - 1) / seq_len_; }
  // The tokens in a window on average, as a share of the most.
  double fill() const;
  Window window(int64_t place) const;
  // The window's inputs and its last target.
  std::vector<int32_t> tokens(int64_t place) const { return read(place).ids; }

  // For people: what that window holds; and what became of the conversations, if these are any.
  std::string contents(int64_t place) const;
  std::string packing_report() const;

 private:
  struct Marked {
    std::vector<int32_t> ids;
    std::vector<uint8_t> marks;
  };

  Marked read(int64_t place) const;

  std::unique_ptr<Corpus> corpus_;
  int64_t seq_len_;
  bool keeps_documents_apart_, truncates_;
  std::optional<Packing> packing_;
};

}  // namespace weft
