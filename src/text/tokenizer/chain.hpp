// Driving valid UTF-8 through a tokenizer's steps and into its model.
#pragma once

#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

// Encodes one text, which may arrive in parts, and appends its ids to `ids` as they become certain. `origin`
// names the text in messages.
class Chain {
 public:
  Chain(const Steps& steps, const Bpe& model, std::string_view origin, std::vector<int32_t>& ids);
  void feed(std::string_view part, bool ends_text) { sinks_.back()->text(part, ends_text); }

 private:
  std::vector<std::unique_ptr<PieceSink>> sinks_;  // From the model back to the first step.
};

// The same ids for a whole text, each with its place.
IdsWithOffsets trace_chain(const Steps& steps, const Bpe& model, std::string_view text,
                           std::string_view origin);

}  // namespace weft::text
