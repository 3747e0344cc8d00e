// Pre-tokenizers: steps that cut text into the words within which the model merges.
#include "core/error.hpp"
#include "io/text/pattern.hpp"
#include "io/text/step.hpp"

namespace weft {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits follows Unicode 17, one version ahead of the patterns.
constexpr std::string_view kDigit = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";

// Each match is a piece, and so is each gap between matches.
class Split final : public Step {
 public:
  Split(std::string_view regex, const Json& source) : pattern_(regex, source.where()) {}

  size_t apply(PiecePart part, PieceSink& next) const override {
    for (size_t at = 0;;) {
      const Pattern::Match match = pattern_.find(part.text, at, part.ends);
      const std::string_view gap = part.text.substr(at, match.begin - at);
      if (match.kind != Pattern::Match::Kind::whole) {
        next.text(gap, part.ends);
        return match.begin;
      }
      // At the start of a part, a gap may still be open from the part before.
      if (!gap.empty() || at == 0) next.text(gap, true);
      next.text(part.text.substr(match.begin, match.end - match.begin), true);
      at = match.end;
    }
  }

 private:
  Pattern pattern_;
};

class PrefixSpace final : public Step {
 public:
  size_t apply(PiecePart part, PieceSink& next) const override {
    if (part.starts && !part.text.starts_with(' ')) next.text(" ", false);
    next.text(part.text, part.ends);
    return part.text.size();
  }
};

void add_split(const Json& split, Steps& steps) {
  if (const std::string behavior = split.get_string("behavior"); behavior != "Isolated") {
    refuse("{} is {}, which is not supported; Isolated is", split["behavior"].where(), behavior);
  }
  // `invert` swaps matches and gaps, which Isolated treats alike.
  const Json pattern = split.at("pattern");
  steps.push_back(std::make_unique<Split>(
      pattern.has("String") ? Pattern::quote(pattern.get_string("String")) : pattern.get_string("Regex"),
      pattern));
}

void flatten(const Json& pre_tokenizer, std::vector<Json>& list) {
  if (pre_tokenizer.get_string("type") != "Sequence") return list.push_back(pre_tokenizer);
  for (const Json& item : pre_tokenizer.at("pretokenizers").items()) flatten(item, list);
}

}  // namespace

void add_pre_tokenizer(const Json& pre_tokenizer, Steps& steps) {
  std::vector<Json> list;
  if (!pre_tokenizer.is_null()) flatten(pre_tokenizer, list);
  // ByteLevel respells the bytes. The model reads its vocabulary back into bytes instead, which comes to the
  // same only if ByteLevel is there and is last.
  bool byte_level = false;
  for (const Json& item : list) {
    const std::string type = item.get_string("type");
    if (byte_level)
      refuse("{} is {} after ByteLevel; only a final ByteLevel is supported", item.where(), type);
    if (type == "Split") {
      add_split(item, steps);
    } else if (type == "Digits") {
      const bool individual = item.get_bool("individual_digits", false);
      steps.push_back(std::make_unique<Split>(fmt::format("{}{}", kDigit, individual ? "" : "+"), item));
    } else if (type == "ByteLevel") {
      byte_level = true;
      if (item.get_bool("add_prefix_space")) steps.push_back(std::make_unique<PrefixSpace>());
      if (item.get_bool("use_regex", true)) steps.push_back(std::make_unique<Split>(kGpt2Words, item));
    } else {
      refuse("{} is {}, which is not supported; ByteLevel, Split, Digits and Sequence are", item.where(),
             type);
    }
  }
  if (!byte_level)
    refuse("{} has no ByteLevel step; only byte-level BPE is supported", pre_tokenizer.where());
}

}  // namespace weft
