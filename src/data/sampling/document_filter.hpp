// A corpus less some of its documents: the short ones, and those on the other side of the validation split.
#pragma once

#include <memory>

#include "io/tokens/corpus.hpp"

namespace weft::data {

struct DocumentFilter {
  int64_t min_length = 0;
  // This share of the documents that are long enough is held out: at least one, and never all. Which ones
  // depends on their count alone, so that runs with different seeds validate on the same. Of a
  // single text, it is that share of the tokens, at the end.
  double valid_fraction = 0;
  bool takes_held_out = false;
  int64_t least_held_tokens = 1;  // Of a single text, and left of it.
};

// Keeps the identity of `corpus`. Refuses a filter that leaves nothing.
std::unique_ptr<io::Corpus> filter_documents(std::unique_ptr<io::Corpus> corpus,
                                             const DocumentFilter& filter);

}  // namespace weft::data
