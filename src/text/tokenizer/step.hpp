// What comes before a tokenizer's model is a chain of steps, each of which rewrites pieces of text or cuts
// them into smaller pieces. A piece may arrive in parts. A step holds back whatever the next part could
// change, so the ids never depend on where a stream was cut.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"
#include "text/tokenizer/pattern.hpp"

namespace weft::text {

// The rest of the chain. A step accounts for each byte that it consumes in one of these calls, in order,
// which is how a token is traced back to its place in the text.
class PieceSink {
 public:
  virtual ~PieceSink() = default;
  // More of the current piece, unchanged and in whole characters; it may be empty. Empty pieces are dropped.
  virtual void text(std::string_view part, bool ends_piece) = 0;
  // More of the current piece, in place of some bytes of the step's input.
  virtual void replace(size_t /*bytes*/, std::string_view part) { text(part, false); }
  // A finished token, between pieces, in place of `bytes` of the step's input.
  virtual void token(int32_t id, size_t bytes) = 0;
};

struct PiecePart {
  std::string_view text;
  bool starts = false;  // Nothing of this piece has been consumed yet.
  bool ends = false;
  bool opens_text = false;  // No piece or token came before this piece.
  int& memory;              // The step's own note from the part before; 0 at the start of a piece.
};

class Step {
 public:
  virtual ~Step() = default;
  // Gives the count of bytes consumed. The others are offered again, with more behind them. If the part
  // ends its piece, consumes all and ends the piece in `next`.
  virtual size_t apply(PiecePart part, PieceSink& next) const = 0;
  // The most by which the file's own strings can multiply the length of a text here.
  virtual size_t growth() const { return 1; }
};

using Steps = std::vector<std::unique_ptr<const Step>>;

struct AddedToken {
  std::string content;
  int32_t id = 0;
  bool single_word = false;  // Not found next to a letter, a digit or an underscore.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;
  std::string where;  // For messages.
};

// Which pieces get a prefix. The last two pass over a piece that has it already.
enum class PrefixRule : uint8_t { all, those_without, first_without };

// The two rewrites that normalizers and pre-tokenizers share.
void add_prefix(std::string prefix, PrefixRule rule, Steps& steps);
void add_replacement(Pattern pattern, std::string content, Steps& steps);

// Each of these appends the steps for one entry of tokenizer.json, and refuses kinds it does not know.
void add_normalizer(const Json& normalizer, Steps& steps);
void add_pre_tokenizer(const Json& pre_tokenizer, const Json& normalizer, Steps& steps);
// Turns each occurrence into its token: the leftmost first, and of those the longest.
void add_token_finder(std::vector<AddedToken> tokens, Steps& steps);

// The members of a Sequence, which lists them under `key`, at any depth. Null has none.
std::vector<Json> sequence_members(const Json& entry, std::string_view key);
bool has_byte_level(const Json& pre_tokenizer);

// The settings that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  explicit Metaspace(const Json& entry);

  std::string replacement;  // One character, which stands for a space.
  std::optional<PrefixRule> prefix;
};

}  // namespace weft::text
