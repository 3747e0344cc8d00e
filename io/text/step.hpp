// What comes before a tokenizer's model is a chain of steps, each of which rewrites pieces of text or cuts
// them into smaller pieces. A piece may arrive in parts. A step holds back whatever the next part could
// change, so the ids never depend on where a stream was cut.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.hpp"

namespace weft {

// The rest of the chain.
class PieceSink {
 public:
  virtual ~PieceSink() = default;
  // More of the current piece, in whole characters; it may be empty. Empty pieces are dropped.
  virtual void text(std::string_view part, bool ends_piece) = 0;
  // A finished token, between pieces.
  virtual void token(int32_t id) = 0;
};

struct PiecePart {
  std::string_view text;
  bool starts = false;  // Nothing of this piece has been consumed yet.
  bool ends = false;
};

class Step {
 public:
  virtual ~Step() = default;
  // Gives the count of bytes consumed. The others are offered again, with more behind them. If the part
  // ends its piece, consumes all and ends the piece in `next`.
  virtual size_t apply(PiecePart part, PieceSink& next) const = 0;
};

using Steps = std::vector<std::unique_ptr<const Step>>;

struct AddedToken {
  std::string content;
  int32_t id = 0;
};

// Each of these appends the steps for one entry of tokenizer.json, and refuses kinds it does not know.
void add_normalizer(const Json& normalizer, Steps& steps);
void add_pre_tokenizer(const Json& pre_tokenizer, Steps& steps);
// Turns each occurrence into its token: the leftmost first, and of those the longest.
void add_token_finder(std::vector<AddedToken> tokens, Steps& steps);

}  // namespace weft
