// Recursive descent, with one function for each of Jinja's levels of precedence.
#include "text/jinja/expression_parser.hpp"

#include <charconv>

#include "base/error.hpp"

namespace weft::text::jinja {
namespace {

constexpr int kMaxNesting = 64;
constexpr int kMaxHeight = 256;  // A chain such as a + b + c grows a tree without nesting.

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth(parser.depth_) {
  if (++depth > kMaxNesting)
    refuse("line {}: it nests deeper than {} levels", parser.peek().line, kMaxNesting);
}

bool ExpressionParser::at(std::string_view word, size_t ahead) const {
  return (peek(ahead).kind == Token::kSymbol || peek(ahead).kind == Token::kName) && peek(ahead).text == word;
}

bool ExpressionParser::at_any(Words words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return at(word); });
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("`{}`", word));
}

void ExpressionParser::unexpected(std::string_view wanted) const {
  refuse("line {}: `{:.40}` is not supported here; expected {}", peek().line, peek().text, wanted);
}

std::string ExpressionParser::name() {
  if (peek().kind != Token::kName) unexpected("a name");
  return next().text;
}

Expression ExpressionParser::literal(Value value) { return {.value = std::move(value)}; }

void ExpressionParser::attach(Expression& parent, Expression operand) const {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > kMaxHeight)
    refuse("line {}: an expression chains over {} operations", peek().line, kMaxHeight);
  parent.operands.push_back(std::move(operand));
}

void ExpressionParser::wrap(Expression& inner, Expression::Kind kind, std::string word) const {
  Expression outer{.kind = kind, .name = std::move(word)};
  attach(outer, std::move(inner));
  inner = std::move(outer);
}

Expression ExpressionParser::tuple_of(Rule item, Words ends) {
  Expression result = (this->*item)();
  if (at(",")) wrap(result, Expression::kTuple);
  while (accept(",") && !at_any(ends)) attach(result, (this->*item)());
  return result;
}

Expression ExpressionParser::bare_tuple(bool takes_if) {
  if (takes_if) return tuple_of(&ExpressionParser::expression, {")", "}}", "%}"});
  return tuple_of(&ExpressionParser::disjunction, {"%}", "recursive"});
}

Expression ExpressionParser::target() {
  return tuple_of(&ExpressionParser::one_target, {")", "in", "=", "%}"});
}

Expression ExpressionParser::one_target() {
  const Nesting nesting(*this);
  if (accept("(")) {
    Expression inner = target();
    expect(")");
    return inner;
  }
  Expression result{.kind = Expression::kVariable, .name = name()};
  if (accept(".")) wrap(result, Expression::kAttribute, name());
  return result;
}

Expression ExpressionParser::expression() {
  const Nesting nesting(*this);
  Expression result = disjunction();
  while (accept("if")) {
    wrap(result, Expression::kConditional);
    attach(result, disjunction());
    attach(result, accept("else") ? expression() : literal({}));
  }
  return result;
}

Expression ExpressionParser::chain(Words symbols, Rule operand) {
  Expression result = (this->*operand)();
  while (at_any(symbols)) {
    wrap(result, Expression::kOperator, next().text);
    attach(result, (this->*operand)());
  }
  return result;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(*this);
  Expression result = negation();
  wrap(result, Expression::kNot);
  return result;
}

Expression ExpressionParser::comparison() {
  const auto at_comparison = [&] {
    return at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at("not") && at("in", 1));
  };
  Expression result = sum();
  if (at_comparison()) wrap(result, Expression::kComparison);
  while (at_comparison()) {
    std::string symbol = accept("not") ? "not " : "";
    symbol += next().text;
    attach(result, sum());
    result.operands.back().keyword = symbol;
  }
  return result;
}

void ExpressionParser::read_filter(Expression& subject) {
  wrap(subject, Expression::kFilter, name());
  if (accept("(")) read_arguments(subject);
}

void ExpressionParser::read_test(Expression& subject) {
  const bool negated = accept("not");
  wrap(subject, Expression::kTest, name());
  if (accept("(")) {
    read_arguments(subject);
  } else if (peek().kind == Token::kSymbol ? at_any({"[", "{"}) : !at_any({"else", "or", "and", "if"})) {
    attach(subject, term());
  }
  if (negated) wrap(subject, Expression::kNot);
}

Expression ExpressionParser::filtered() {
  Expression result = signed_term();
  while (at_any({"|", "is", "("})) {
    if (accept("|")) {
      read_filter(result);
    } else if (accept("is")) {
      read_test(result);
    } else {
      expect("(");
      wrap(result, Expression::kCall);
      read_arguments(result);
    }
  }
  return result;
}

Expression ExpressionParser::signed_term() {
  if (!at_any({"-", "+"})) return term();
  const Nesting nesting(*this);
  const std::string& sign = next().text;
  Expression result = signed_term();
  wrap(result, Expression::kSign, sign);
  return result;
}

Expression ExpressionParser::term() {
  Expression result = primary();
  while (at_any({".", "[", "("})) {
    const std::string& symbol = next().text;
    if (symbol == "[") {
      read_subscript(result);
    } else if (symbol == "(") {
      wrap(result, Expression::kCall);
      read_arguments(result);
    } else if (peek().kind == Token::kNumber) {
      wrap(result, Expression::kSubscript);
      attach(result, number());
    } else {
      wrap(result, Expression::kAttribute, name());
    }
  }
  return result;
}

void ExpressionParser::read_subscript(Expression& subject) {
  wrap(subject, Expression::kSubscript);
  attach(subject, at(":") ? literal(nullptr) : tuple_of(&ExpressionParser::expression, {"]"}));
  if (at(":")) {
    subject.kind = Expression::kSlice;
    for (int part = 0; part < 2; ++part) {
      attach(subject, accept(":") && !at_any({":", "]"}) ? expression() : literal(nullptr));
    }
  }
  expect("]");
}

void ExpressionParser::read_arguments(Expression& call) {
  comma_separated(")", [&] {
    std::string keyword;
    if (at_any({"*", "**"})) {
      keyword = next().text;
    } else if (at("=", 1)) {
      keyword = name();
      expect("=");
    }
    attach(call, expression());
    call.operands.back().keyword = keyword;
  });
}

Expression ExpressionParser::number() {
  const Token& token = next();
  std::string_view digits = token.text;
  const int base = digits.starts_with("0x")   ? 16
                   : digits.starts_with("0o") ? 8
                   : digits.starts_with("0b") ? 2
                                              : 10;
  if (base != 10) digits.remove_prefix(2);
  const bool is_real = base == 10 && digits.find_first_of(".e") != std::string_view::npos;
  double real = 0;
  int64_t whole = 0;
  const auto [end, error] = is_real ? std::from_chars(digits.begin(), digits.end(), real)
                                    : std::from_chars(digits.begin(), digits.end(), whole, base);
  if (end != digits.end()) refuse("line {}: `{:.40}` is not a number", token.line, token.text);
  if (error != std::errc()) refuse("line {}: a number beyond 64 bits is not supported", token.line);
  return literal(is_real ? Value(real) : Value(whole));
}

Expression ExpressionParser::primary() {
  if (peek().kind == Token::kNumber) return number();
  if (peek().kind == Token::kString) {
    std::string text;
    while (peek().kind == Token::kString) text += next().text;
    return literal(std::move(text));
  }
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal(nullptr);
  Expression result;
  if (accept("(")) {
    result.kind = Expression::kTuple;
    if (!at(")")) result = bare_tuple();
    expect(")");
  } else if (accept("[")) {
    result.kind = Expression::kList;
    comma_separated("]", [&] { attach(result, expression()); });
  } else if (accept("{")) {
    result.kind = Expression::kDict;
    comma_separated("}", [&] {
      attach(result, expression());
      expect(":");
      attach(result, expression());
    });
  } else {
    if (peek().kind != Token::kName) unexpected("a value");
    result.kind = Expression::kVariable;
    result.name = name();
    named_extras_.varargs |= result.name == "varargs";
    named_extras_.kwargs |= result.name == "kwargs";
    named_extras_.caller |= result.name == "caller";
  }
  return result;
}

}  // namespace weft::text::jinja
