#include "data/tokenizer_fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/digest.hpp"

namespace weft::data {
namespace {

// Hashes each id's spelling. Encoding the spellings too, with some awkward text, brings in the merges and the
// rules that cut text. Only ASCII is encoded, since other spellings may be parts of characters.
std::string hash_vocabulary(const text::Tokenizer& tokenizer, int64_t vocab_size) {
  Digest digest;
  std::string text = "It's  1234567 CAFÉS, naïve; 漢字 🙂\r\n\n\t(x+=1)";
  for (int32_t id = 0; id < vocab_size; ++id) {
    const std::string spelling = tokenizer.decode(std::array{id});
    digest.add(fmt::format("{}:", spelling.size())).add(spelling);
    if (std::ranges::all_of(spelling, [](unsigned char byte) { return byte < 0x80; })) {
      text.append("\n").append(spelling);
    }
  }
  const std::vector<int32_t> ids = tokenizer.encode_bare(text);
  return digest.add({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)}).hex();
}

}  // namespace

io::TokenFileInfo token_info_for(const text::Tokenizer& tokenizer, std::string tokenizer_name) {
  return {.tokenizer = tokenizer.fingerprint(),
          .tokenizer_name = std::move(tokenizer_name),
          .vocab_size = tokenizer.vocab_size(),
          .vocabulary = hash_vocabulary(tokenizer, tokenizer.vocab_size())};
}

TokenizerFit fit_of(const io::TokenFileInfo& info, const text::Tokenizer& tokenizer) {
  if (info.tokenizer == tokenizer.fingerprint()) return TokenizerFit::fits;
  const text::Tokenizer& first = tokenizer.first_rules();
  if (info.tokenizer == first.fingerprint()) return TokenizerFit::first_rules;
  const auto spells_alike = [&](const text::Tokenizer& other) {
    return info.vocab_size <= other.vocab_size() &&
           info.vocabulary == hash_vocabulary(other, info.vocab_size);
  };
  if (spells_alike(tokenizer)) return TokenizerFit::fits;
  return &first != &tokenizer && spells_alike(first) ? TokenizerFit::first_rules : TokenizerFit::other;
}

}  // namespace weft::data
