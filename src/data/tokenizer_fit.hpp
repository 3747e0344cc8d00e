// Whether a token file was made with a given tokenizer.
#pragma once

#include "io/tokens/token_info.hpp"
#include "text/tokenizer/tokenizer.hpp"

namespace weft::data {

// Fills the fields that are about the tokenizer.
io::TokenFileInfo token_info_for(const text::Tokenizer& tokenizer, std::string tokenizer_name);

enum class TokenizerFit : uint8_t {
  // It spells the file's ids and cuts text as the recorded one did. Its end token, its post-processor, the
  // layout of its files and tokens added after the recorded ones do not count.
  fits,
  // Release e96c9fd made the file with the same tokenizer, which now gives other ids for some texts.
  first_rules,
  other,
};
TokenizerFit fit_of(const io::TokenFileInfo& info, const text::Tokenizer& tokenizer);

}  // namespace weft::data
