// Runs a template's statements.
#include "text/jinja/jinja.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/strings.hpp"
#include "text/jinja/evaluator.hpp"
#include "text/jinja/print.hpp"

namespace weft::text::jinja {
namespace {

constexpr int64_t kBaseSteps = 2'000'000;
constexpr int64_t kStepsPerInputWeight = 200;
constexpr int kMaxCallDepth = 512;

std::optional<Value> take_named(Arguments& arguments, std::string_view name) {
  const auto found =
      std::ranges::find_if(arguments.named, [&](const auto& one) { return one.first == name; });
  if (found == arguments.named.end()) return std::nullopt;
  Value value = std::move(found->second);
  arguments.named.erase(found);
  return value;
}

}  // namespace

Evaluator::Evaluator(const Dict& variables)
    : given_(variables), step_limit_(kBaseSteps + kStepsPerInputWeight * variables.extent.weight) {}

Evaluator::Scope::Scope(Evaluator& evaluator, Scope* outer)
    : open(evaluator.open_scopes_), number(++evaluator.scopes_made_), parent(outer) {
  open.push_back(this);
}

Evaluator::Descent::Descent(Evaluator& evaluator) : depth(evaluator.depth_) {
  evaluator.spend(1);
  if (++depth > kMaxCallDepth) refuse("it recurses deeper than {} levels", kMaxCallDepth);
}

void Evaluator::spend(int64_t steps) {
  steps_ += steps;
  if (steps_ > step_limit_) refuse("it takes more than {} steps", step_limit_);
}

Evaluator::Scope& Evaluator::scope_of(const Function& function) {
  const auto found = std::ranges::lower_bound(open_scopes_, function.scope, {}, &Scope::number);
  if (found == open_scopes_.end() || (*found)->number != function.scope)
    refuse("using `{}` after the end of the block that it belongs to is not supported", function.name);
  return **found;
}

Rendering Evaluator::render(const Block& statements) {
  try {
    Scope top(*this, nullptr);
    run(statements, top);
  } catch (const Rejection&) {
    throw;
  } catch (const InputError& error) {
    refuse("line {}: {}", line_, error.what());
  }
  return std::move(result_);
}

Evaluator::Flow Evaluator::run(const Block& statements, Scope& scope) {
  const Descent descent(*this);
  for (const Statement& statement : statements) {
    line_ = statement.line;
    if (const Flow flow = execute(statement, scope); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

void Evaluator::write(const Value& value) {
  spend(value.weight());
  append_text(*out_, to_text(value));
}

// The text that `run_it` writes.
template <class Run>
Value Evaluator::capture(const Run& run_it) {
  const int line = line_;
  std::string text;
  std::string* outer = std::exchange(out_, &text);
  run_it();
  out_ = outer;
  line_ = line;
  return text;
}

Value Evaluator::filtered_block(const Statement& statement, Scope& outer) {
  Scope scope(*this, &outer);
  const Value text = capture([&] { run(statement.blocks[0], scope); });
  scope.variables[""] = text;
  return evaluate(statement.expressions[0], scope);
}

Evaluator::Flow Evaluator::execute(const Statement& statement, Scope& scope) {
  spend(1);
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.kind) {
    case Statement::kPrint:
      for (const Expression& expression : expressions) write(evaluate(expression, scope));
      break;
    case Statement::kIf:
      for (size_t branch = 0; branch < statement.blocks.size(); ++branch) {
        if (branch == expressions.size() || evaluate(expressions[branch], scope).truthy())
          return run(statement.blocks[branch], scope);
      }
      break;
    case Statement::kFor:
      return run_loop(statement, evaluate(expressions[0], scope), scope, 0);
    case Statement::kSet:
      bind(statement.targets[0],
           statement.blocks.empty() ? evaluate(expressions[0], scope) : filtered_block(statement, scope),
           scope);
      break;
    case Statement::kFilter:
      write(filtered_block(statement, scope));
      break;
    case Statement::kWith: {
      Scope inner(*this, &scope);
      for (size_t index = 0; index < expressions.size(); ++index)
        bind(statement.targets[index], evaluate(expressions[index], scope), inner);
      return run(statement.blocks[0], inner);
    }
    case Statement::kMacro:
      scope.variables[statement.name] =
          Function{.name = statement.name, .body = &statement, .scope = scope.number};
      break;
    case Statement::kCall: {
      const Value callee = evaluate(expressions[0].operands[0], scope);
      Arguments arguments = arguments_of(expressions[0], scope);
      arguments.named.emplace_back(
          "caller", Function{.name = "caller", .body = statement.blocks[0].data(), .scope = scope.number});
      write(call(callee, std::move(arguments)));
      break;
    }
    case Statement::kGeneration: {
      const size_t begin = out_->size();
      Scope inner(*this, &scope);
      run(statement.blocks[0], inner);
      if (out_ == &result_.text) result_.generated.push_back({begin, out_->size()});
      break;
    }
    case Statement::kBreak:
      return Flow::kBreak;
    case Statement::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

void Evaluator::bind(const Expression& target, const Value& value, Scope& scope) {
  spend(1);
  if (target.kind == Expression::kVariable) {
    scope.variables[target.name] = value;
  } else if (target.kind == Expression::kAttribute) {
    const Value holder = look_up(target.operands[0].name, scope);
    if (holder.as_namespace() == nullptr) holder.refuse_as("a namespace");
    holder.as_namespace()->set(target.name, value);
  } else {
    const std::vector<Value> parts = value.elements();
    if (parts.size() != target.operands.size())
      refuse("{} cannot fill {}", count_of(std::ssize(parts), "value"),
             count_of(std::ssize(target.operands), "name"));
    for (size_t index = 0; index < parts.size(); ++index) bind(target.operands[index], parts[index], scope);
  }
}

Evaluator::Flow Evaluator::run_loop(const Statement& statement, const Value& items, Scope& outer,
                                    int64_t depth) {
  Loop loop{.statement = &statement, .items = items.elements(), .depth = depth};
  spend(std::ssize(loop.items));
  Scope scope(*this, &outer);
  const auto passes = [&](const Value& item) {
    bind(statement.targets[0], item, scope);
    return evaluate(statement.expressions[1], scope).truthy();
  };
  if (statement.expressions.size() > 1) std::erase_if(loop.items, std::not_fn(passes));
  scope.loop = &loop;
  bool any_pass_ended = false;  // Jinja also runs the `else` if each pass met `break` or `continue`.
  for (const Value& item : loop.items) {
    scope.variables.clear();
    bind(statement.targets[0], item, scope);
    const size_t begin = out_->size();
    const Flow flow = run(statement.blocks[0], scope);
    if (item.dict() && item.dict()->label >= 0 && out_ == &result_.text && out_->size() > begin) {
      Span& longest = result_.labelled[item.dict()->label];
      if (out_->size() - begin > longest.size()) longest = {begin, out_->size()};
    }
    if (flow == Flow::kBreak) break;
    any_pass_ended |= flow == Flow::kNext;
    ++loop.index;
  }
  if (any_pass_ended || statement.blocks.size() == 1) return Flow::kNext;
  Scope otherwise(*this, &outer);
  return run(statement.blocks[1], otherwise);
}

// `loop(items)`, `loop.cycle(...)` or `loop.changed(...)`.
Value Evaluator::call_loop(const Function& function, const Arguments& arguments) {
  const Scope& scope = scope_of(function);
  Loop& loop = *scope.loop;
  const std::vector<Value>& values = arguments.positional;
  if (function.name == "changed") {
    const Value now(values);
    spend(now.weight());
    return std::exchange(loop.last_change, now) != now;
  }
  if (values.empty()) refuse("`{}` needs an argument", function.name);
  if (function.name == "cycle") return values[loop.index % std::ssize(values)];
  if (!loop.statement->recursive) refuse("`loop` can be called only in a loop that is marked `recursive`");
  return capture([&] { run_loop(*loop.statement, values[0], *scope.parent, loop.depth + 1); });
}

Value Evaluator::call_macro(const Function& function, Arguments arguments) {
  const Statement& macro = *function.body;
  const size_t count = macro.targets.size();
  std::vector<Value>& values = arguments.positional;
  spend(static_cast<int64_t>(count * (1 + arguments.named.size())));
  Scope scope(*this, &scope_of(function));
  for (size_t index = 0; index < count; ++index) {
    const std::string& name = macro.targets[index].name;
    if (auto value = index < values.size() ? values[index] : take_named(arguments, name))
      scope.variables[name] = *std::move(value);
  }
  const auto takes = [&](bool named, std::string_view name) {
    return named && std::ranges::count(macro.targets, name, &Expression::name) == 0;
  };
  if (takes(macro.extras.caller, "caller"))
    scope.variables["caller"] = take_named(arguments, "caller").value_or(Undefined{"caller"});
  if (takes(macro.extras.kwargs, "kwargs")) {
    Dict rest;
    for (const auto& [name, value] : arguments.named) rest.set(name, value);
    scope.variables["kwargs"] = std::move(rest);
  } else if (!arguments.named.empty()) {
    refuse("`{}` has no argument `{:.40}`, or is given it twice", macro.name, arguments.named[0].first);
  }
  values.erase(values.begin(), values.begin() + static_cast<int64_t>(std::min(count, values.size())));
  if (takes(macro.extras.varargs, "varargs")) {
    scope.variables["varargs"] = Value(std::move(values), ListKind::kTuple);
  } else if (!values.empty()) {
    refuse("`{}` is given too many arguments", macro.name);
  }
  for (size_t index = 0; index < count; ++index) {
    if (!scope.variables.contains(macro.targets[index].name))
      bind(macro.targets[index], evaluate(macro.expressions[index], scope), scope);
  }
  return capture([&] { run(macro.blocks[0], scope); });
}

Template::Template(std::string_view source) {
  if (source.size() > kMaxBytes) refuse("line 1: a template may have at most {} MiB", kMaxBytes >> 20);
  statements_ = parse(source);
}

Rendering Template::render(const Dict& variables) const { return Evaluator(variables).render(statements_); }

}  // namespace weft::text::jinja
