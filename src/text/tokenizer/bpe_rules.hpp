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

// All of a tokenizer but what the files beside tokenizer.json settle.
class BpeRules : public Tokenizer {
 public:
  // Refuses by name whatever it does not implement.
  explicit BpeRules(const Json& tokenizer);

  void encode_stream(const TextSource& source, std::string_view origin, int64_t first_byte,
                     const IdSink& sink) const final;
  std::vector<int32_t> encode(std::string_view text, std::string_view origin) const final {
    return encode_between(ids_before_, text, ids_after_, origin);
  }
  std::vector<int32_t> encode_bare(std::string_view text, std::string_view origin) const final {
    return encode_between({}, text, {}, origin);
  }
  IdsWithOffsets encode_with_offsets(std::string_view text, std::string_view origin) const final;
  std::string decode(std::span<const int32_t> ids) const final { return spell(ids, /*opens_text=*/false); }
  std::string decode_start(std::span<const int32_t> ids) const final {
    return spell(ids, /*opens_text=*/true);
  }

  int64_t vocab_size() const final { return std::ssize(spellings_); }
  std::optional<int32_t> id_of(std::string_view token) const final;
  std::optional<std::string> added_content(int32_t id) const;
  bool is_added(int32_t id) const final { return added_ids_.contains(id); }

 private:
  std::vector<int32_t> encode_between(std::span<const int32_t> before, std::string_view text,
                                      std::span<const int32_t> after, std::string_view origin) const;
  std::string spell(std::span<const int32_t> ids, bool opens_text) const;
  void set_spelling(int32_t id, const std::string& spelling);
  void read_added_tokens(const Json& tokenizer);
  void read_post_processor(const Json& processor);
  void read_template(const Json& processor);

  Bpe model_;
  Detokenizer decoder_;
  Steps steps_;
  TextMap<int32_t> added_;
  std::unordered_set<int32_t> added_ids_;
  std::vector<int32_t> ids_before_, ids_after_;  // What the post-processor puts around a text.
  std::vector<std::string> spellings_;           // By id.
};

}  // namespace weft::text
