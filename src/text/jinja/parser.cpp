// Reads a template's tags.
#include "text/jinja/parser.hpp"

#include <utility>

#include "base/error.hpp"
#include "text/jinja/expression_parser.hpp"

namespace weft::text::jinja {
namespace {

class Parser : ExpressionParser {
 public:
  explicit Parser(std::string_view source) : ExpressionParser(source) {}

  // Stops at the name of the first tag that is among `ends`.
  Block block(Words ends) {
    const Nesting nesting(*this);
    Block statements;
    while (peek().kind != Token::kEnd) {
      Statement statement{.line = peek().line};
      if (peek().kind == Token::kText) {
        statement.expressions.push_back(literal(next().text));
      } else if (accept("{{")) {
        statement.expressions.push_back(bare_tuple());
        expect("}}");
      } else {
        expect("{%");
        if (at_any(ends)) return statements;
        read_tag(statement);
        expect("%}");
      }
      statements.push_back(std::move(statement));
    }
    if (ends.size() > 0) refuse("line {}: `{}` is missing", peek().line, *ends.begin());
    return statements;
  }

 private:
  // The rest of an opening tag, and the block after it. Gives the name of the tag that ends it.
  std::string body(Statement& statement, Words ends, bool in_loop) {
    accept(":");
    expect("%}");
    std::swap(in_loop, in_loop_);
    statement.blocks.push_back(block(ends));
    in_loop_ = in_loop;
    return name();
  }

  void read_tag(Statement& statement) {
    const std::string tag = name();
    if (tag == "if") return read_if(statement);
    if (tag == "for") return read_for(statement);
    if (tag == "set") return read_set(statement);
    if (tag == "with") return read_with(statement);
    if (tag == "call") return read_call(statement);
    if (tag == "macro") {
      statement.name = name();
      read_parameters(statement);
      read_macro_body(statement, "endmacro");
    } else if (tag == "filter") {
      statement.kind = Statement::kFilter;
      read_filtered_body(statement, true, "endfilter");
    } else if (tag == "print") {
      do {
        statement.expressions.push_back(expression());
      } while (accept(","));
    } else if (tag == "generation") {
      statement.kind = Statement::kGeneration;
      body(statement, {"endgeneration"}, false);
    } else if (in_loop_ && (tag == "break" || tag == "continue")) {
      statement.kind = tag == "break" ? Statement::kBreak : Statement::kContinue;
    } else {
      refuse("line {}: the tag `{:.40}` is not supported here", statement.line, tag);
    }
  }

  void read_if(Statement& statement) {
    statement.kind = Statement::kIf;
    std::string end = "elif";
    while (end == "elif") {
      statement.expressions.push_back(bare_tuple());
      end = body(statement, {"endif", "elif", "else"}, in_loop_);
    }
    if (end == "else") body(statement, {"endif"}, in_loop_);
  }

  void read_for(Statement& statement) {
    statement.kind = Statement::kFor;
    statement.targets.push_back(target());
    expect("in");
    statement.expressions.push_back(bare_tuple(false));
    if (accept("if")) statement.expressions.push_back(expression());
    statement.recursive = accept("recursive");
    if (body(statement, {"endfor", "else"}, true) == "else")
      body(statement, {"endfor"}, in_loop_ && !statement.recursive);
  }

  void read_filtered_body(Statement& statement, bool needs_filter, std::string_view end) {
    Expression text{.kind = Expression::kVariable};
    if (needs_filter) read_filter(text);
    while (accept("|")) read_filter(text);
    statement.expressions.push_back(std::move(text));
    body(statement, {end}, false);
  }

  void read_set(Statement& statement) {
    statement.kind = Statement::kSet;
    statement.targets.push_back(target());
    if (!accept("=")) return read_filtered_body(statement, false, "endset");
    statement.expressions.push_back(bare_tuple());
  }

  void read_with(Statement& statement) {
    statement.kind = Statement::kWith;
    while (!at("%}")) {
      if (!statement.targets.empty()) expect(",");
      statement.targets.push_back(target());
      expect("=");
      statement.expressions.push_back(expression());
    }
    body(statement, {"endwith"}, in_loop_);
  }

  void read_parameters(Statement& macro) {
    expect("(");
    comma_separated(")", [&] {
      macro.targets.push_back({.kind = Expression::kVariable, .name = name()});
      macro.expressions.push_back(accept("=") ? expression() : literal({}));
    });
  }

  void read_macro_body(Statement& macro, std::string_view end) {
    macro.kind = Statement::kMacro;
    const Statement::Extras outer = std::exchange(named_extras(), {});
    body(macro, {end}, false);
    const Statement::Extras own = macro.extras = named_extras();
    named_extras() = {outer.varargs || own.varargs, outer.kwargs || own.kwargs, outer.caller || own.caller};
  }

  void read_call(Statement& statement) {
    statement.kind = Statement::kCall;
    Statement caller{.line = statement.line, .name = "caller"};
    if (at("(")) read_parameters(caller);
    statement.expressions.push_back(expression());
    if (statement.expressions[0].kind != Expression::kCall)
      refuse("line {}: `call` needs a call, as in `call f()`", statement.line);
    read_macro_body(caller, "endcall");
    statement.blocks.emplace_back().push_back(std::move(caller));
  }

  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).block({}); }

}  // namespace weft::text::jinja
