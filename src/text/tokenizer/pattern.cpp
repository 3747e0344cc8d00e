// Translating Oniguruma's syntax, and matching with PCRE2.
#include "text/tokenizer/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text {
namespace {

// Unicode's White_Space. PCRE2's \s also takes U+180E.
constexpr std::string_view kSpaces =
    R"(\t-\r\x20\x85\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000})";

// `tokenizers` knows Unicode 16 and PCRE2 10.42 knows Unicode 14. These are the additions between them.
constexpr std::string_view kLetters =
    R"(\p{L}\x{1c89}-\x{1c8a}\x{a7cb}-\x{a7cd}\x{a7da}-\x{a7dc}\x{105c0}-\x{105f3}\x{10d4a}-\x{10d65})"
    R"(\x{10d6f}-\x{10d85}\x{10ec2}-\x{10ec4}\x{1123f}-\x{11240}\x{11380}-\x{11389}\x{1138b}\x{1138e})"
    R"(\x{11390}-\x{113b5}\x{113b7}\x{113d1}\x{113d3}\x{11bc0}-\x{11be0}\x{11f02}\x{11f04}-\x{11f10})"
    R"(\x{11f12}-\x{11f33}\x{1342f}\x{13441}-\x{13446}\x{13460}-\x{143fa}\x{16100}-\x{1611d})"
    R"(\x{16d40}-\x{16d6c}\x{18cff}\x{1b132}\x{1b155}\x{1df25}-\x{1df2a}\x{1e030}-\x{1e06d})"
    R"(\x{1e4d0}-\x{1e4eb}\x{1e5d0}-\x{1e5ed}\x{1e5f0}\x{2b739}\x{2ebf0}-\x{2ee5d}\x{31350}-\x{323af})";
constexpr std::string_view kNumbers =
    R"(\p{N}\x{10d40}-\x{10d49}\x{116d0}-\x{116e3}\x{11bf0}-\x{11bf9}\x{11f50}-\x{11f59}\x{16130}-\x{16139})"
    R"(\x{16d70}-\x{16d79}\x{1ccf0}-\x{1ccf9}\x{1d2c0}-\x{1d2d3}\x{1e4f0}-\x{1e4f9}\x{1e5f1}-\x{1e5fa})";

bool is_punctuation(char letter) { return letter > 0 && std::ispunct(letter) != 0; }

std::string translate(std::string_view regex, std::string_view where) {
  std::string result;
  bool in_class = false;
  const auto take = [&](std::string_view prefix) {
    const bool found = regex.starts_with(prefix);
    if (found) regex.remove_prefix(prefix.size());
    return found;
  };
  const auto copy = [&](size_t count) {
    result += regex.substr(0, count);
    regex = regex.substr(std::min(count, regex.size()));
  };
  const auto add_set = [&](std::string_view set) { result += in_class ? set : fmt::format("[{}]", set); };
  const auto refuse_syntax = [&](size_t count) {
    refuse("{} uses {}, which is not supported in a pattern", where, regex.substr(0, count));
  };

  while (!regex.empty()) {
    const char first = regex[0];
    const char second = regex.size() > 1 ? regex[1] : '\0';
    if (take("\\s")) {
      add_set(kSpaces);
    } else if (!in_class && take("\\S")) {
      result += fmt::format("[^{}]", kSpaces);
    } else if (take("\\p{L}")) {
      add_set(kLetters);
    } else if (take("\\p{N}")) {
      add_set(kNumbers);
    } else if (first == '\\') {
      const bool braced = contains("pPx", second) && regex.substr(2).starts_with('{');
      if (!braced && !contains("dDfnrt ", second) && !is_punctuation(second)) refuse_syntax(2);
      copy(braced ? std::min(regex.find('}'), regex.size()) + 1 : 2);
    } else if (in_class) {
      if (first == '[' || regex.starts_with("&&")) refuse_syntax(2);
      in_class = first != ']';
      copy(1);
    } else {
      if (contains("^$", first)) refuse_syntax(1);
      if (regex.starts_with("}+") || regex.starts_with("{,") || regex.starts_with("(*")) refuse_syntax(2);
      if (regex.starts_with("(?") && !regex.starts_with("(?i:") &&
          (regex.size() == 2 || !contains(":=!>", regex[2]))) {
        refuse_syntax(3);
      }
      in_class = first == '[';
      copy(1);
    }
  }
  return result;
}

std::string error_text(int error) {
  std::array<char, 256> text{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

// What a search writes to, one for each thread.
struct Workspace {
  // Enough for a few passes over the longest word. It ends a search that backtracks without bound.
  static constexpr uint32_t kMatchLimit = 500'000'000;

  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data{pcre2_match_data_create(1, nullptr),
                                                                      pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};

  Workspace() {
    if (!data || !context) throw std::bad_alloc();
    pcre2_set_match_limit(context.get(), kMatchLimit);
  }
};

}  // namespace

Pattern::Pattern(std::string_view regex, std::string where) : where_(std::move(where)) {
  const std::string translated = translate(regex, where_);
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) refuse("{} is not a valid pattern: {}", where_, error_text(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) refuse("{} can match an empty text, which is not supported", where_);
  // Where there is no JIT this fails, and matching falls back on the interpreter.
  compiled_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE | PCRE2_JIT_PARTIAL_HARD) == 0;
}

Pattern Pattern::literal(std::string_view text, std::string where) {
  std::string regex;
  for (const char letter : text) {
    if (is_punctuation(letter)) regex += '\\';
    regex += letter;
  }
  Pattern pattern(regex, std::move(where));
  if (first_character(text).bytes == std::ssize(text)) pattern.character_ = text;
  return pattern;
}

Pattern Pattern::read(const Json& pattern) {
  if (pattern.has("String")) return literal(pattern.get_string("String"), pattern.where());
  return {pattern.get_string("Regex"), pattern.where()};
}

Pattern::Match Pattern::find(std::string_view text, size_t from, bool complete) const {
  if (from == text.size()) return {Match::Kind::none, from, from};
  if (!character_.empty()) {
    const size_t at = text.find(character_, from);
    if (at == std::string_view::npos) return {Match::Kind::none, text.size(), text.size()};
    return {Match::Kind::whole, at, at + character_.size()};
  }
  thread_local const Workspace workspace;
  const auto search = compiled_ ? pcre2_jit_match : pcre2_match;
  const int status = search(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                            PCRE2_NO_UTF_CHECK | (complete ? 0 : PCRE2_PARTIAL_HARD), workspace.data.get(),
                            workspace.context.get());
  if (status == PCRE2_ERROR_NOMATCH) return {Match::Kind::none, text.size(), text.size()};
  if (status < 0 && status != PCRE2_ERROR_PARTIAL) {
    refuse("{} cannot be matched against this text: {}", where_, error_text(status));
  }
  const size_t* bounds = pcre2_get_ovector_pointer(workspace.data.get());
  return {status < 0 ? Match::Kind::undecided : Match::Kind::whole, bounds[0], bounds[1]};
}

}  // namespace weft::text
