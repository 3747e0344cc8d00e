// Cuts a template into tokens, and drops the white space that Jinja drops with trim_blocks and lstrip_blocks.
#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.hpp"
#include "base/strings.hpp"
#include "text/jinja/print.hpp"
#include "text/jinja/strings.hpp"
#include "text/tokenizer/unicode.hpp"

namespace weft::text::jinja {
namespace {

bool is_decimal(char byte) { return byte >= '0' && byte <= '9'; }

// The bytes of the name that `text` starts with.
size_t name_bytes(std::string_view text) {
  size_t end = 0;
  while (end < text.size()) {
    const Character next = first_character(text.substr(end));
    if (next.bytes == 0 || !is_word_character(next.code)) break;
    end += next.bytes;
  }
  return end;
}

// If `text` starts with a tag that holds only `word`, the bytes up to its "%}" or the sign before that.
size_t lone_tag_bytes(std::string_view text, std::string_view word) {
  if (!text.starts_with("{%")) return 0;
  std::string_view rest = text.substr(2);
  if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
  rest = strip_left(rest);
  if (!rest.starts_with(word)) return 0;
  rest = strip_left(rest.substr(word.size()));
  const bool closes = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
  return closes ? text.size() - rest.size() : 0;
}

// Jinja reads every line end as "\n", and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_line_ends(source)), rest_(source_) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      read_text();
      if (rest_.empty()) break;
      if (lone_tag_bytes(rest_, "raw") > 0) {
        read_raw();
        continue;
      }
      const std::string_view opening = take(2);
      if (!skip("-")) skip("+");
      if (opening == "{#") {
        skip_comment();
      } else {
        add(Token::kSymbol, opening);
        read_tag(opening == "{{" ? "}}" : "%}");
      }
    }
    add(Token::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    return taken;
  }

  bool skip(std::string_view text) { return rest_.starts_with(text) && !take(text.size()).empty(); }
  void skip_space() { take(rest_.size() - strip_left(rest_).size()); }

  void read_text() {
    size_t end = 0;
    while (end < rest_.size() && !(rest_[end] == '{' && contains("{%#", peek(end + 1)))) ++end;
    add_text(end);
  }

  void read_raw() {
    const auto pass_tag = [&](std::string_view word) {
      take(lone_tag_bytes(rest_, word));
      const char sign = peek(0);
      take(sign == '%' ? 2 : 3);
      skip_after_tag(sign, word == "endraw");
    };
    pass_tag("raw");
    size_t end = 0;
    while (end < rest_.size() && lone_tag_bytes(rest_.substr(end), "endraw") == 0) ++end;
    if (end == rest_.size()) refuse("line {}: `endraw` is missing", line_);
    add_text(end);
    pass_tag("endraw");
  }

  // Takes the text up to the tag at `end`.
  void add_text(size_t end) {
    const bool starts_line =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view text = take(end);
    if (peek(2) == '-') {
      text = strip_right(text);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip_left(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) add(Token::kText, text);
  }

  void skip_after_tag(char sign, bool is_block) {
    if (sign == '-') {
      skip_space();
    } else if (is_block && sign != '+') {
      skip("\n");
    }
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) refuse("line {}: a comment is not closed", line_);
    const char sign = end > 0 ? rest_[end - 1] : ' ';
    take(end + 2);
    skip_after_tag(sign, true);
  }

  void read_tag(std::string_view closing) {
    int open_braces = 0;
    for (skip_space(); !rest_.empty(); skip_space()) {
      const char first = peek(0);
      const size_t sign_bytes = first == '-' || (first == '+' && closing == "%}") ? 1 : 0;
      if (open_braces == 0 && rest_.substr(sign_bytes).starts_with(closing)) {
        add(Token::kSymbol, take(sign_bytes + 2).substr(sign_bytes));
        return skip_after_tag(first, closing == "%}");
      }
      if (first == '"' || first == '\'') {
        read_string();
      } else if (is_decimal(first)) {
        read_number();
      } else if (const size_t bytes = name_bytes(rest_); bytes > 0) {
        add(Token::kName, take(bytes));
      } else {
        open_braces += int{first == '{'} - int{first == '}'};
        const bool is_pair = is_among(rest_.substr(0, 2), {"==", "!=", "<=", ">=", "//", "**"});
        add(Token::kSymbol, take(is_pair ? 2 : std::max(first_character(rest_).bytes, 1)));
      }
    }
    refuse("line {}: `{}` is missing", line_, closing);
  }

  // The token has no underscores, and its letters are in lower case.
  void read_number() {
    size_t end = 0;
    const bool has_base = peek(0) == '0' && contains("bBoOxX", peek(1));
    const auto is_digit = [&](size_t at) {
      return has_base ? std::isxdigit(static_cast<unsigned char>(peek(at))) != 0 : is_decimal(peek(at));
    };
    const auto pass_digits_after = [&](size_t others) {
      if (!is_digit(end + others)) return;
      for (end += others; is_digit(end) || (peek(end) == '_' && is_digit(end + 1));) ++end;
    };
    pass_digits_after(0);
    if (has_base) {
      pass_digits_after(peek(2) == '_' ? 2 : 1);
    } else if (tokens_.back().kind != Token::kSymbol || tokens_.back().text != ".") {
      if (peek(end) == '.') pass_digits_after(1);
      if ((peek(end) | 32) == 'e') pass_digits_after(peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    }
    std::string number(take(end));
    std::erase(number, '_');
    add(Token::kNumber, change_case(number, Case::kLower));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) refuse("line {}: a string is not closed", first_line);
      if (skip("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    add(Token::kString, text);
  }

  void read_escape(std::string& text) {
    const char letter = peek(0);
    if (const size_t at = std::string_view("ntrabfv\\'\"").find(letter); at != std::string_view::npos) {
      text += "\n\t\r\a\b\f\v\\'\""[at];
      take(1);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      take(1);
      const std::string_view digits = take(letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
      uint32_t code = UINT32_MAX;
      const bool whole = std::from_chars(digits.begin(), digits.end(), code, 16).ptr == digits.end();
      if (!whole || code > 0x10ffff || (code >> 11) == 0x1b)
        refuse("line {}: a \\{} escape is not valid", line_, letter);
      append_character(static_cast<int32_t>(code), text);
    } else if (letter >= '0' && letter <= '7') {
      int32_t code = 0;
      const std::string_view digits = rest_.substr(0, 3);
      take(std::from_chars(digits.begin(), digits.end(), code, 8).ptr - digits.begin());
      append_character(code, text);
    } else if (letter == 'N') {
      refuse("line {}: the escape \\N is not supported; write the character, or its number after \\u", line_);
    } else if (const Character next = first_character(rest_); next.code > 0x7f) {
      // Jinja spells the character as an escape first, and then reads the two backslashes as one.
      text += python_escape(next.code);
      take(next.bytes);
    } else if (!skip("\n")) {
      text += '\\';
    }
  }

  std::string source_;
  std::string_view rest_;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(source).run(); }

}  // namespace weft::text::jinja
