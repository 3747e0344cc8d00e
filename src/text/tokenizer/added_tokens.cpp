// The step that finds added tokens, such as <|endoftext|>, in the text.
#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "base/error.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

// The \w of Rust's regex crate, by which `tokenizers` finds the ends of a word.
constexpr std::string_view kWordCharacter =
    R"([\p{L}\p{M}\p{Nd}\p{Nl}\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169})"
    R"(\x{1f170}-\x{1f189}])";

size_t leading_space_bytes(std::string_view text) {
  size_t bytes = 0;
  for (Character next; is_white_space((next = first_character(text.substr(bytes))).code);)
    bytes += next.bytes;
  return bytes;
}

std::string_view without_trailing_space(std::string_view text) {
  for (Character last; is_white_space((last = last_character(text)).code);) text.remove_suffix(last.bytes);
  return text;
}

class TokenFinder final : public Step {
 public:
  explicit TokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    std::ranges::sort(tokens_, {}, [](const AddedToken& token) { return std::tie(token.content, token.id); });
    if (const auto twin = std::ranges::adjacent_find(tokens_, {}, &AddedToken::content);
        twin != tokens_.end()) {
      refuse("{} equals another added token once normalized; remove one", twin->where);
    }
    bool any_rstrip = false;
    for (const AddedToken& token : tokens_) {
      begins_token_[static_cast<uint8_t>(token.content[0])] = true;
      any_lstrip_ |= token.lstrip;
      any_rstrip |= token.rstrip;
      if (token.single_word && !word_character_) word_character_.emplace(kWordCharacter, token.where);
    }
    // `tokenizers` would find such a token inside white space that another has taken, and use it twice.
    for (const AddedToken& token : tokens_) {
      if (leading_space_bytes(token.content) > 0 && (any_rstrip || (any_lstrip_ && word_character_))) {
        refuse(
            "{} begins with white space, which is not supported beside tokens with rstrip, or with both "
            "lstrip and single_word",
            token.where);
      }
    }
  }

  // The memory says whether the text before the part ends in a word character.
  size_t apply(PiecePart part, PieceSink& next) const override {
    const std::string_view text = part.text;
    const auto word_before = [&](size_t at) {
      return at == 0 ? part.memory != 0 : is_word(text.substr(at - last_character(text.substr(0, at)).bytes));
    };
    size_t sent = 0;
    size_t at = 0;
    while (at < text.size()) {
      const Match match = begins_token_[static_cast<uint8_t>(text[at])] ? longest(text.substr(at)) : Match{};
      if (match.may_grow && !part.ends) break;
      if (match.token == nullptr) {
        ++at;
        continue;
      }
      const AddedToken& token = *match.token;
      size_t end = at + token.content.size();
      if (token.single_word && (word_before(at) || is_word(text.substr(end)))) {
        at = end;
        continue;
      }
      if (token.rstrip) end += leading_space_bytes(text.substr(end));
      if (end == text.size() && !part.ends) break;
      std::string_view before = text.substr(sent, at - sent);
      if (token.lstrip) before = without_trailing_space(before);
      next.text(before, true);
      next.token(token.id, end - sent - before.size());
      sent = at = end;
    }
    std::string_view rest = text.substr(sent, at - sent);
    if (any_lstrip_ && !part.ends) rest = without_trailing_space(rest);
    next.text(rest, part.ends);
    sent += rest.size();
    if (word_character_) part.memory = word_before(sent) ? 1 : 0;
    return sent;
  }

 private:
  struct Match {
    const AddedToken* token = nullptr;
    bool may_grow = false;  // The text ran out inside a longer token.
  };

  // Of the first character.
  bool is_word(std::string_view text) const {
    const std::string_view character = text.substr(0, first_character(text).bytes);
    return word_character_->find(character, 0, true).kind == Pattern::Match::Kind::whole;
  }

  // Walks the sorted tokens as a trie: those that share the first `depth` bytes of the text are adjacent.
  Match longest(std::string_view text) const {
    Match match;
    std::span<const AddedToken> candidates = tokens_;
    for (size_t depth = 0; depth < text.size() && !candidates.empty(); ++depth) {
      const auto byte_at_depth = [depth](const AddedToken& token) {
        return depth < token.content.size() ? static_cast<uint8_t>(token.content[depth]) : -1;
      };
      const int wanted = static_cast<uint8_t>(text[depth]);
      candidates = std::ranges::equal_range(candidates, wanted, {}, byte_at_depth);
      if (!candidates.empty() && candidates[0].content.size() == depth + 1) match.token = candidates.data();
    }
    match.may_grow = !candidates.empty();
    return match;
  }

  std::vector<AddedToken> tokens_;
  std::array<bool, 256> begins_token_{};
  bool any_lstrip_ = false;
  std::optional<Pattern> word_character_;  // Only if a token is `single_word`.
};

}  // namespace

void add_token_finder(std::vector<AddedToken> tokens, Steps& steps) {
  if (!tokens.empty()) steps.push_back(std::make_unique<TokenFinder>(std::move(tokens)));
}

}  // namespace weft::text
