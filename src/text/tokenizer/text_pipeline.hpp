// The rules of one tokenizer.json: added tokens, normalizer, pre-tokenizer, model, post-processor and
// decoder.
#pragma once

#include <unordered_set>

#include "base/json.hpp"
#include "text/tokenizer/bpe.hpp"
#include "text/tokenizer/detokenizer.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::text {

class TextPipeline {
 public:
  // Refuses by name whatever it does not implement.
  explicit TextPipeline(const Json& tokenizer);

  // As in Tokenizer.
  void encode_stream(const Tokenizer::TextSource& source, std::string_view origin, int64_t first_byte,
                     const Tokenizer::IdSink& sink) const;
  std::vector<int32_t> encode(std::string_view text, std::string_view origin, bool bare) const;
  IdsWithOffsets encode_with_offsets(std::string_view text, std::string_view origin) const;
  std::string decode(std::span<const int32_t> ids, bool opens_text) const;
  int64_t vocab_size() const { return std::ssize(spellings_); }

  // An added token's content, or a spelling in the model's vocabulary.
  std::optional<int32_t> find(std::string_view token) const;
  std::optional<std::string> added_content(int32_t id) const;
  bool is_added(int32_t id) const { return added_ids_.contains(id); }

 private:
  void set_spelling(int32_t id, const std::string& spelling);
  void read_added_tokens(const Json& tokenizer);
  void read_post_processor(const Json& processor);
  void read_template(const Json& processor);

  Bpe model_;
  TextDecoder decoder_;
  Steps steps_;
  TextMap<int32_t> added_;
  std::unordered_set<int32_t> added_ids_;
  std::vector<int32_t> ids_before_, ids_after_;  // What the post-processor puts around a text.
  std::vector<std::string> spellings_;           // By id.
};

}  // namespace weft::text
