// The regular expressions of tokenizer.json. They are written for Oniguruma and run here on PCRE2, so syntax
// on which the two differ is translated or refused.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.hpp"

struct pcre2_real_code_8;

namespace weft::text {

class Pattern {
 public:
  struct Match {
    enum class Kind : uint8_t { none, whole, undecided };
    Kind kind = Kind::none;
    size_t begin = 0;  // The text's size if there is none.
    size_t end = 0;
  };

  // `where` opens messages. Refuses a pattern that can match nothing or looks at text before its match.
  Pattern(std::string_view regex, std::string where);
  // Matches `text` alone.
  static Pattern literal(std::string_view text, std::string where);
  // From {"String": ...} or {"Regex": ...}.
  static Pattern read(const Json& pattern);

  // The first match from `from` on, in valid UTF-8. Unless the text is `complete`, a search that touches
  // its end is undecided.
  Match find(std::string_view text, size_t from, bool complete) const;

 private:
  std::string where_;
  std::shared_ptr<pcre2_real_code_8> code_;
  bool compiled_ = false;  // To machine code.
  std::string character_;  // If the pattern is one character, which a plain search finds sooner.
};

}  // namespace weft::text
