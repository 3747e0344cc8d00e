// A template's tokens, and reading expressions from them. The parser of statements builds on it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/parser.hpp"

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

class ExpressionParser {
 protected:
  using Words = std::initializer_list<std::string_view>;
  using Rule = Expression (ExpressionParser::*)();

  struct Nesting {
    explicit Nesting(ExpressionParser& parser);
    ~Nesting() { --depth; }
    int& depth;
  };

  explicit ExpressionParser(std::string_view source) : tokens_(lex(source)) {}

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& next() { return tokens_[std::min(position_++, tokens_.size() - 1)]; }
  bool at(std::string_view word, size_t ahead = 0) const;
  bool at_any(Words words) const;
  bool accept(std::string_view word) { return at(word) && next().kind != Token::kEnd; }
  void expect(std::string_view word);
  std::string name();

  // Reads up to and including `closing`.
  template <class ReadOne>
  void comma_separated(std::string_view closing, const ReadOne& read_one) {
    while (!accept(closing)) {
      read_one();
      if (!at(closing)) expect(",");
    }
  }

  static Expression literal(Value value);
  Expression expression();
  // One expression, or several with commas between them. After `in` an `if` belongs to the loop.
  Expression bare_tuple(bool takes_if = true);
  // What a value is assigned to.
  Expression target();
  // Applies the filter that comes next, without its bar, to `subject`.
  void read_filter(Expression& subject);

  // Since the start of the macro that is being read.
  Statement::Extras& named_extras() { return named_extras_; }

 private:
  [[noreturn]] void unexpected(std::string_view wanted) const;
  void attach(Expression& parent, Expression operand) const;
  // Makes `inner` the first operand of a new expression, which takes its place.
  void wrap(Expression& inner, Expression::Kind kind, std::string word = "") const;
  Expression tuple_of(Rule item, Words ends);
  Expression chain(Words symbols, Rule operand);

  Expression one_target();
  Expression disjunction() { return chain({"or"}, &ExpressionParser::conjunction); }
  Expression conjunction() { return chain({"and"}, &ExpressionParser::negation); }
  Expression negation();
  Expression comparison();
  Expression sum() { return chain({"+", "-"}, &ExpressionParser::concatenation); }
  Expression concatenation() { return chain({"~"}, &ExpressionParser::product); }
  Expression product() { return chain({"*", "/", "//", "%"}, &ExpressionParser::exponentiation); }
  Expression exponentiation() { return chain({"**"}, &ExpressionParser::filtered); }
  Expression filtered();
  Expression signed_term();
  Expression term();
  Expression primary();
  Expression number();
  void read_test(Expression& subject);
  void read_subscript(Expression& subject);
  void read_arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  Statement::Extras named_extras_;
};

}  // namespace weft::text::jinja
