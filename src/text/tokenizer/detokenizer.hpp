// The `decoder` of a tokenizer.json, for the kinds that work token by token, so that text can be streamed.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json.hpp"

namespace weft::text {

class Detokenizer {
 public:
  // Refuses other kinds by name.
  Detokenizer(const Json& decoder, bool byte_level_model);

  // What one token adds to a text. It may be part of a character.
  std::string bytes(std::string_view spelling, bool opens_text) const;
  // What is left to do at the start of a text, once its tokens are joined.
  void strip_start(std::string& text) const;

 private:
  struct Replacement {
    std::string pattern, content;
    bool dropped_in_first = false;
  };

  void read_member(const Json& member, const std::string& type);

  bool byte_level_ = false;
  bool spaced_ = false;  // With no decoder, a space goes between tokens.
  std::vector<Replacement> replacements_;
  bool byte_fallback_ = false;
  bool fused_ = false;
  std::string stripped_;  // One character.
  int64_t strip_count_ = 0;
};

}  // namespace weft::text
