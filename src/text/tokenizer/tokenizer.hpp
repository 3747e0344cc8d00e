// Text to token ids and back: plain bytes, or a Hugging Face BPE tokenizer.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.hpp"

namespace weft::text {

// File name to content: what a model folder or a checkpoint holds of its tokenizer.
using TokenizerFiles = std::map<std::string, std::string>;

struct IdsWithOffsets {
  std::vector<int32_t> ids;
  std::vector<size_t> ends;  // For each id, the byte offset in the text at which it ends. They never fall.
};

// Immutable, so threads may share one.
class Tokenizer {
 public:
  // Gives a text piece by piece, cut anywhere, and then an empty piece.
  using TextSource = std::function<std::string_view()>;
  using IdSink = std::function<void(std::span<const int32_t>)>;

  virtual ~Tokenizer() = default;

  // The ids of `text`, with the post-processor's special tokens and without the end token. Invalid UTF-8 is
  // refused, with `origin` as the text's name, unless the tokenizer takes any bytes.
  virtual std::vector<int32_t> encode(std::string_view text, std::string_view origin = "the text") const = 0;
  // The same ids for a text of any size, in bounded memory. It begins at `first_byte` of `origin`.
  virtual void encode_stream(const TextSource& source, std::string_view origin, int64_t first_byte,
                             const IdSink& sink) const = 0;
  // Without the post-processor's tokens, like `add_special_tokens=False`. Added tokens in the text are found.
  virtual std::vector<int32_t> encode_bare(std::string_view text,
                                           std::string_view origin = "the text") const = 0;
  // The same ids. One that stands for nothing in the text, such as a prefixed space, ends where the last did.
  virtual IdsWithOffsets encode_with_offsets(std::string_view text,
                                             std::string_view origin = "the text") const = 0;

  // The bytes that `ids` add to a text, so that they can be decoded one by one. These may end inside a
  // character. Special tokens give their text, and unknown ids nothing.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  // For ids that begin a text: drops the leading space where the file's decoder does.
  virtual std::string decode_start(std::span<const int32_t> ids) const = 0;
  // The id of an added token, or of a spelling in the vocabulary.
  virtual std::optional<int32_t> id_of(std::string_view token) const = 0;

  // Whether it is found in a text before the text is cut into words.
  virtual bool is_added(int32_t id) const { return id == end_token(); }

  virtual bool takes_any_bytes() const { return false; }
  // The largest id plus 1.
  virtual int64_t vocab_size() const = 0;
  // The token that ends a document, if anything names one.
  virtual std::optional<int32_t> end_token() const = 0;
  // Hex digits that change with the rules, the vocabulary or the end token.
  virtual const std::string& fingerprint() const = 0;
  // The tokenizer that release e96c9fd made of the same files, by which its caches and token files are
  // known. It took tokenizer.json to the letter, and any `eos_token_id` on trust.
  virtual const Tokenizer& first_rules() const { return *this; }
  const std::string& first_rules_fingerprint() const { return first_rules().fingerprint(); }
  // From these `tokenizer_from_files` and `transformers` rebuild this tokenizer, end token included.
  virtual const TokenizerFiles& files() const = 0;
};

// `name` is "bytes" (ids 0 to 255, and 256 ends a document), a tokenizer.json, or a tokenizer's folder.
// `model_end_token` is a hint for files that name no end token: see end_token.hpp.
std::shared_ptr<const Tokenizer> load_tokenizer(const fs::path& name,
                                                std::optional<int32_t> model_end_token = {});

// `origin` says in messages where the files came from. `model_type` is for the files of a model's folder,
// whose tokenizer class is then followed. A tokenizer's own `files` have that behind them.
std::shared_ptr<const Tokenizer> tokenizer_from_files(TokenizerFiles files, std::string_view origin,
                                                      std::optional<int32_t> model_end_token = {},
                                                      const std::optional<std::string>& model_type = {});

}  // namespace weft::text
