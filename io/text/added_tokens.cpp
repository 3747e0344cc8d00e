// The step that finds added tokens, such as <|endoftext|>, in the text.
#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "io/text/step.hpp"

namespace weft {
namespace {

class TokenFinder final : public Step {
 public:
  explicit TokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
    std::ranges::sort(tokens_, {}, [](const AddedToken& token) { return std::tie(token.content, token.id); });
    for (const AddedToken& token : tokens_) begins_token_[static_cast<uint8_t>(token.content[0])] = true;
  }

  size_t apply(PiecePart part, PieceSink& next) const override {
    const std::string_view text = part.text;
    size_t sent = 0;
    size_t at = 0;
    while (at < text.size()) {
      const Match match = begins_token_[static_cast<uint8_t>(text[at])] ? longest(text.substr(at)) : Match{};
      if (match.may_grow && !part.ends) break;
      if (match.token == nullptr) {
        ++at;
        continue;
      }
      next.text(text.substr(sent, at - sent), true);
      next.token(match.token->id);
      sent = at += match.token->content.size();
    }
    next.text(text.substr(sent, at - sent), part.ends);
    return at;
  }

 private:
  struct Match {
    const AddedToken* token = nullptr;
    bool may_grow = false;  // The text ran out inside a longer token.
  };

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
};

}  // namespace

void add_token_finder(std::vector<AddedToken> tokens, Steps& steps) {
  if (!tokens.empty()) steps.push_back(std::make_unique<TokenFinder>(std::move(tokens)));
}

}  // namespace weft
