// Normalizers: steps that rewrite text before it is cut into words.
#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <span>

#include "base/error.hpp"
#include "text/tokenizer/step.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

// `tokenizers` normalizes by the tables of Unicode 9, which leave later characters alone. These are the
// later ones that current tables would reorder or compose, as inclusive ranges.
constexpr std::pair<int32_t, int32_t> kAfterUnicode9[] = {
    {0x7fd, 0x7fd},     {0x898, 0x89f},     {0x8ca, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},
    {0xd3b, 0xd3c},     {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},
    {0xa82c, 0xa82c},   {0x10d24, 0x10d27}, {0x10eab, 0x10eac}, {0x10efd, 0x10eff}, {0x10f46, 0x10f50},
    {0x10f82, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x1183a},
    {0x11930, 0x11930}, {0x11938, 0x11938}, {0x1193d, 0x1193e}, {0x11943, 0x11943}, {0x119e0, 0x119e0},
    {0x11a34, 0x11a34}, {0x11a47, 0x11a47}, {0x11a99, 0x11a99}, {0x11d42, 0x11d42}, {0x11d44, 0x11d45},
    {0x11d97, 0x11d97}, {0x11f41, 0x11f42}, {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e08f}, {0x1e130, 0x1e136},
    {0x1e2ae, 0x1e2ae}, {0x1e2ec, 0x1e2ef}, {0x1e4ec, 0x1e4ef},
};

bool is_inert(int32_t code) {
  const auto* range =
      std::ranges::lower_bound(kAfterUnicode9, code, {}, &std::pair<int32_t, int32_t>::second);
  return range != std::end(kAfterUnicode9) && range->first <= code;
}

// Unicode's normalization form C.
class Nfc final : public Step {
 public:
  size_t apply(PiecePart part, PieceSink& next) const override {
    std::string_view text = part.text;
    if (!part.ends) text = text.substr(0, last_boundary(text));
    size_t sent = 0;
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      const Character head = next_character(text, at);
      at += head.bytes;
      const size_t after_head = at;
      while (at < text.size()) {
        const Character character = next_character(text, at);
        if (stands_apart(character.code)) break;
        at += character.bytes;
      }
      if (at == after_head && stands_apart(head.code)) continue;
      const std::string_view run = text.substr(begin, at - begin);
      const std::string normal = normal_form(run);
      if (normal == run) continue;
      next.text(text.substr(sent, begin - sent), false);
      next.replace(run.size(), normal);
      sent = at;
    }
    next.text(text.substr(sent), part.ends);
    return text.size();
  }

 private:
  static constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

  // Characters below the first combining mark, and ideographs, never join what comes before them.
  static bool stands_apart(int32_t code) { return code < 0x300 || (code >= 0x4e00 && code <= 0x9fff); }
  static int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

  static Character next_character(std::string_view text, size_t at) {
    return (text[at] & 0x80) == 0 ? Character{text[at], 1} : first_character(text.substr(at));
  }

  static std::string normal_form(std::string_view text) {
    std::string result;
    std::vector<int32_t> run;  // Decomposed characters that may still act on each other.
    run.reserve(text.size());
    while (!text.empty()) {
      const Character character = first_character(text);
      text.remove_prefix(character.bytes);
      if (is_inert(character.code)) {
        compose(run, result);
        append_character(character.code, result);
      } else {
        decompose(character.code, run);
      }
    }
    compose(run, result);
    return result;
  }

  static size_t last_boundary(std::string_view text) {
    for (size_t at = text.size(); at-- > 0;) {
      if (!continues_character(text[at]) && stands_apart(first_character(text.substr(at)).code)) return at;
    }
    return 0;
  }

  static void decompose(int32_t code, std::vector<int32_t>& run) {
    int32_t parts[4];  // Unicode's longest canonical decomposition.
    const auto count = utf8proc_decompose_char(code, parts, std::ssize(parts), kOptions, nullptr);
    WEFT_ASSERT(count >= 0 && count <= std::ssize(parts));
    run.insert(run.end(), parts, parts + count);
  }

  // By class, and within a class as they came. utf8proc's own ordering takes quadratic time.
  static void order_marks(std::span<int32_t> marks) {
    std::map<int, std::vector<int32_t>> by_class;
    for (const int32_t code : marks) by_class[combining_class(code)].push_back(code);
    auto out = marks.begin();
    for (const auto& entry : by_class) out = std::ranges::copy(entry.second, out).out;
  }

  // Empties `run` into `result`.
  static void compose(std::vector<int32_t>& run, std::string& result) {
    if (run.size() > 1) {
      for (auto marks = run.begin(); marks != run.end();) {
        const auto end =
            std::find_if(marks, run.end(), [](int32_t code) { return combining_class(code) == 0; });
        if (end - marks > 1) order_marks({marks, end});
        marks = end == run.end() ? end : end + 1;
      }
      run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), kOptions));
    }
    for (const int32_t code : run) append_character(code, result);
    run.clear();
  }
};

class PrefixStep final : public Step {
 public:
  PrefixStep(std::string prefix, PrefixRule rule) : prefix_(std::move(prefix)), rule_(rule) {}

  size_t apply(PiecePart part, PieceSink& next) const override {
    if (part.starts && wants_prefix(part)) next.replace(0, prefix_);
    next.text(part.text, part.ends);
    return part.text.size();
  }

  size_t growth() const override { return 1 + prefix_.size(); }

 private:
  bool wants_prefix(const PiecePart& part) const {
    if (part.text.empty()) return false;
    if (rule_ == PrefixRule::all) return true;
    return !part.text.starts_with(prefix_) && (rule_ == PrefixRule::those_without || part.opens_text);
  }

  std::string prefix_;
  PrefixRule rule_;
};

class ReplaceStep final : public Step {
 public:
  ReplaceStep(Pattern pattern, std::string content)
      : pattern_(std::move(pattern)), content_(std::move(content)) {}

  size_t apply(PiecePart part, PieceSink& next) const override {
    for (size_t at = 0;;) {
      const Pattern::Match match = pattern_.find(part.text, at, part.ends);
      const bool found = match.kind == Pattern::Match::Kind::whole;
      next.text(part.text.substr(at, match.begin - at), part.ends && !found);
      if (!found) return match.begin;
      next.replace(match.end - match.begin, content_);
      at = match.end;
    }
  }

  size_t growth() const override { return std::max<size_t>(1, content_.size()); }

 private:
  Pattern pattern_;
  std::string content_;
};

}  // namespace

void add_prefix(std::string prefix, PrefixRule rule, Steps& steps) {
  steps.push_back(std::make_unique<PrefixStep>(std::move(prefix), rule));
}

void add_replacement(Pattern pattern, std::string content, Steps& steps) {
  steps.push_back(std::make_unique<ReplaceStep>(std::move(pattern), std::move(content)));
}

void add_normalizer(const Json& normalizer, Steps& steps) {
  for (const Json& item : sequence_members(normalizer, "normalizers")) {
    const std::string type = item.get_string("type");
    if (type == "NFC") {
      steps.push_back(std::make_unique<Nfc>());
    } else if (type == "Prepend") {
      add_prefix(item.get_string("prepend"), PrefixRule::all, steps);
    } else if (type == "Replace") {
      add_replacement(Pattern::read(item.at("pattern")), item.get_string("content"), steps);
    } else {
      refuse("{} is {}, which is not supported; NFC, Prepend, Replace and Sequence are", item.where(), type);
    }
  }
}

}  // namespace weft::text
