// Pre-tokenizers: steps that cut text into the words within which the model merges.
#include <algorithm>

#include "base/error.hpp"
#include "text/tokenizer/pattern.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits follows Unicode 17, one version ahead of the patterns.
constexpr std::string_view kDigit = R"([\p{N}\x{11de0}-\x{11de9}\x{16ff4}-\x{16ff6}])";

// What becomes of a delimiter.
enum class SplitBehavior : uint8_t { isolated, removed, merged_with_previous, merged_with_next, contiguous };

// Sees a piece as matches and the gaps between them. The matches are the delimiters, or if `invert` the gaps.
class SplitStep final : public Step {
 public:
  SplitStep(Pattern pattern, SplitBehavior behavior, bool invert)
      : pattern_(std::move(pattern)), behavior_(behavior), invert_(invert) {}

  size_t apply(PiecePart part, PieceSink& next) const override {
    for (size_t at = 0;;) {
      const Pattern::Match match = pattern_.find(part.text, at, part.ends);
      if (match.begin > at) send(part.text.substr(at, match.begin - at), kGap, part.memory, next);
      if (match.kind != Pattern::Match::Kind::whole) {
        if (part.ends) next.text({}, true);
        return match.begin;
      }
      send(part.text.substr(match.begin, match.end - match.begin), kMatch, part.memory, next);
      at = match.end;
    }
  }

 private:
  // What the open piece ends with.
  static constexpr int kNothing = 0, kGap = 1, kMatch = 2;

  bool is_delimiter(int kind) const { return (kind == kMatch) != invert_; }

  bool cuts_between(int left, int right) const {
    if (left == kNothing || (left == kGap && right == kGap)) return false;  // One gap, in two parts.
    switch (behavior_) {
      case SplitBehavior::merged_with_previous:
        return is_delimiter(left) || !is_delimiter(right);
      case SplitBehavior::merged_with_next:
        return !is_delimiter(left) || is_delimiter(right);
      case SplitBehavior::contiguous:
        return left != right;
      default:
        return true;
    }
  }

  void send(std::string_view text, int kind, int& last, PieceSink& next) const {
    if (cuts_between(last, kind)) next.text({}, true);
    // Ending the piece at once, where it is sure to end, saves the next step a copy.
    const bool closes = kind == kMatch && behavior_ == SplitBehavior::isolated;
    if (behavior_ == SplitBehavior::removed && is_delimiter(kind)) {
      next.replace(text.size(), {});
    } else {
      next.text(text, closes);
    }
    last = closes ? kNothing : kind;
  }

  Pattern pattern_;
  SplitBehavior behavior_;
  bool invert_;
};

void add_split(Pattern pattern, SplitBehavior behavior, bool invert, Steps& steps) {
  steps.push_back(std::make_unique<SplitStep>(std::move(pattern), behavior, invert));
}

SplitBehavior read_split_behavior(const Json& behavior) {
  const std::string name = behavior.as_string();
  if (name == "Isolated") return SplitBehavior::isolated;
  if (name == "Removed") return SplitBehavior::removed;
  if (name == "MergedWithPrevious") return SplitBehavior::merged_with_previous;
  if (name == "MergedWithNext") return SplitBehavior::merged_with_next;
  if (name == "Contiguous") return SplitBehavior::contiguous;
  refuse("{} is {}; it is Isolated, Removed, MergedWithPrevious, MergedWithNext or Contiguous",
         behavior.where(), name);
}

// `tokenizers` knows the first piece by its place in the original text. After a step that drops or adds text,
// no piece or several may have that place, so those come with `first_is_clear` false.
void add_metaspace(const Json& entry, bool first_is_clear, Steps& steps) {
  const Metaspace metaspace(entry);
  if (metaspace.prefix == PrefixRule::first_without && !first_is_clear) {
    refuse("{} is first, which is not supported after Prepend, Replace or another pre-tokenizer",
           entry["prepend_scheme"].where());
  }
  add_replacement(Pattern::literal(" ", entry.where()), metaspace.replacement, steps);
  if (metaspace.prefix) add_prefix(metaspace.replacement, *metaspace.prefix, steps);
  if (entry.get_bool("split", true)) {
    add_split(Pattern::literal(metaspace.replacement, entry.where()), SplitBehavior::merged_with_next, false,
              steps);
  }
}

}  // namespace

Metaspace::Metaspace(const Json& entry) : replacement(entry.get_string("replacement")) {
  if (replacement.empty() || first_character(replacement).bytes != std::ssize(replacement)) {
    refuse("{} must be one character", entry["replacement"].where());
  }
  // Old files have `add_prefix_space` instead of a scheme.
  const bool adds = entry.get_bool("add_prefix_space", true);
  const std::string scheme = entry.get_string("prepend_scheme", adds ? "always" : "never");
  if (scheme == "never") return;
  if (scheme != "always" && scheme != "first") {
    refuse("{} is {}; it is always, first or never", entry["prepend_scheme"].where(), scheme);
  }
  if (!adds) refuse("{} is false but prepend_scheme is {}", entry["add_prefix_space"].where(), scheme);
  prefix = scheme == "first" ? PrefixRule::first_without : PrefixRule::those_without;
}

std::vector<Json> sequence_members(const Json& entry, std::string_view key) {
  if (entry.is_null()) return {};
  if (entry.get_string("type") != "Sequence") return {entry};
  std::vector<Json> members;
  for (const Json& item : entry.at(key).items()) {
    for (Json& member : sequence_members(item, key)) members.push_back(std::move(member));
  }
  return members;
}

bool has_byte_level(const Json& pre_tokenizer) {
  return std::ranges::any_of(sequence_members(pre_tokenizer, "pretokenizers"),
                             [](const Json& item) { return item.get_string("type") == "ByteLevel"; });
}

void add_pre_tokenizer(const Json& pre_tokenizer, const Json& normalizer, Steps& steps) {
  bool first_is_clear =
      std::ranges::all_of(sequence_members(normalizer, "normalizers"),
                          [](const Json& item) { return item.get_string("type") == "NFC"; });
  // ByteLevel respells the bytes. The model reads its vocabulary back into bytes instead, which comes to the
  // same only if ByteLevel is last.
  bool byte_level = false;
  for (const Json& item : sequence_members(pre_tokenizer, "pretokenizers")) {
    const std::string type = item.get_string("type");
    if (byte_level) {
      refuse("{} is {} after ByteLevel; only a final ByteLevel is supported", item.where(), type);
    }
    if (type == "Split") {
      const SplitBehavior behavior = read_split_behavior(item.at("behavior"));
      add_split(Pattern::read(item.at("pattern")), behavior, item.get_bool("invert", false), steps);
    } else if (type == "Digits") {
      const bool individual = item.get_bool("individual_digits", false);
      add_split({fmt::format("{}{}", kDigit, individual ? "" : "+"), item.where()}, SplitBehavior::isolated,
                false, steps);
    } else if (type == "Metaspace") {
      add_metaspace(item, first_is_clear, steps);
    } else if (type == "ByteLevel") {
      byte_level = true;
      if (item.get_bool("add_prefix_space")) add_prefix(" ", PrefixRule::those_without, steps);
      if (item.get_bool("use_regex", true)) {
        add_split({kGpt2Words, item.where()}, SplitBehavior::isolated, false, steps);
      }
    } else {
      refuse("{} is {}, which is not supported; ByteLevel, Metaspace, Split, Digits and Sequence are",
             item.where(), type);
    }
    first_is_clear = false;
  }
}

}  // namespace weft::text
