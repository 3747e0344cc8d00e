// Cuts a template into tokens, and drops the white space that Jinja drops with trim_blocks and lstrip_blocks.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::text::jinja {

struct Token {
  // The symbols include "{{", "}}", "{%" and "%}".
  enum Kind { kText, kSymbol, kName, kString, kNumber, kEnd };
  Kind kind = kEnd;
  std::string text;
  int line = 0;
};

// The last token is kEnd. Refusals open with the line.
std::vector<Token> lex(std::string_view source);

}  // namespace weft::text::jinja
