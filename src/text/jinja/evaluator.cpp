// Evaluates a template's expressions, and pays for their work in steps.
#include "text/jinja/evaluator.hpp"

#include <algorithm>

#include "text/jinja/filters.hpp"
#include "text/jinja/methods.hpp"
#include "text/jinja/operators.hpp"

namespace weft::text::jinja {
namespace {

// The work of making or copying `value` out of parts that exist.
int64_t shallow_weight(const Value& value) {
  if (value.list()) return std::ssize(value.list()->items);
  return value.dict() ? std::ssize(value.dict()->order) : value.weight();
}

int64_t weight_of(const Arguments& arguments) {
  int64_t weight = 0;
  for (const Value& value : arguments.positional) weight += value.weight();
  for (const auto& [name, value] : arguments.named) weight += value.weight();
  return weight;
}

bool belongs_to_loop(const Value& value) {
  return value.function() && value.function()->body && value.function()->body->kind == Statement::kFor;
}

}  // namespace

Value Evaluator::paid_for(Value value) {
  spend(shallow_weight(value));
  return value;
}

Value Evaluator::look_up(std::string_view name, const Scope& from) const {
  for (const Scope* scope = &from; scope != nullptr; scope = scope->parent) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    if (scope->loop != nullptr && name == "loop")
      return Function{.name = "loop", .body = scope->loop->statement, .scope = scope->number};
  }
  if (const Value* found = given_.find(name)) return *found;
  return find_global_function(name).value_or(Undefined{name});
}

Value Evaluator::loop_field(const Function& function, std::string_view name) {
  const Loop& loop = *scope_of(function).loop;
  const int64_t index = loop.index;
  const int64_t length = std::ssize(loop.items);
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "first") return index == 0;
  if (name == "last") return index + 1 == length;
  if (name == "length") return length;
  if (name == "revindex") return length - index;
  if (name == "revindex0") return length - index - 1;
  if (name == "depth0") return loop.depth;
  if (name == "depth") return loop.depth + 1;
  if (name == "previtem") return index > 0 ? loop.items[index - 1] : Undefined{"previtem"};
  if (name == "nextitem") return index + 1 < length ? loop.items[index + 1] : Undefined{"nextitem"};
  if (name != "cycle" && name != "changed") return {};
  return Function{
      .name = name == "cycle" ? "cycle" : "changed", .body = function.body, .scope = function.scope};
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const Descent descent(*this);
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  const std::string& name = expression.name;
  switch (expression.kind) {
    case Expression::kLiteral:
      return expression.value;
    case Expression::kVariable:
      return look_up(name, scope);
    case Expression::kList:
    case Expression::kTuple:
    case Expression::kDict:
      return collect(expression, scope);
    case Expression::kNot:
      return !operand(0).truthy();
    case Expression::kSign: {
      const Value number = operand(0);
      if (!number.is_number()) number.refuse_as("a number");
      return apply_operator("*", int64_t{name == "-" ? -1 : 1}, number);
    }
    case Expression::kOperator: {
      Value left = operand(0);
      if (name == "and" || name == "or") return left.truthy() == (name == "or") ? left : operand(1);
      return operate(name, left, operand(1));
    }
    case Expression::kComparison:
      return compare(expression, scope);
    case Expression::kConditional:
      return operand(operand(1).truthy() ? 0 : 2);
    case Expression::kAttribute: {
      const Value owner = operand(0);
      return belongs_to_loop(owner) ? loop_field(*owner.function(), name) : attribute(owner, name);
    }
    default:
      return apply(expression, scope);
  }
}

Value Evaluator::collect(const Expression& expression, const Scope& scope) {
  std::vector<Value> items;
  items.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand, scope));
  if (expression.kind != Expression::kDict) {
    return {std::move(items), expression.kind == Expression::kList ? ListKind::kList : ListKind::kTuple};
  }
  Dict dict;
  for (size_t index = 0; index < items.size(); index += 2) {
    spend(items[index].weight());
    dict.set_item(items[index], items[index + 1]);
  }
  return dict;
}

Value Evaluator::operate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol.ends_with("in")) {
    spend(right.dict() ? left.weight() : right.weight());
  } else {
    spend(symbol == "%" ? left.weight() + right.weight() : std::min(left.weight(), right.weight()));
  }
  return paid_for(apply_operator(symbol, left, right));
}

bool Evaluator::compare(const Expression& expression, const Scope& scope) {
  Value left = evaluate(expression.operands[0], scope);
  for (size_t index = 1; index < expression.operands.size(); ++index) {
    Value right = evaluate(expression.operands[index], scope);
    if (!operate(expression.operands[index].keyword, left, right).truthy()) return false;
    left = std::move(right);
  }
  return true;
}

Arguments Evaluator::arguments_of(const Expression& expression, const Scope& scope) {
  Arguments arguments;
  for (size_t index = 1; index < expression.operands.size(); ++index) {
    const std::string& keyword = expression.operands[index].keyword;
    Value value = evaluate(expression.operands[index], scope);
    if (keyword.empty()) {
      arguments.positional.push_back(std::move(value));
    } else if (keyword == "*") {
      const std::vector<Value> items = value.elements();
      spend(std::ssize(items));
      arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
    } else if (keyword == "**") {
      if (!value.is_mapping()) value.refuse_as("a mapping");
      for (const Value& key : value.dict()->keys())
        arguments.named.emplace_back(paid_for(key).as_text(), *value.dict()->find_item(key));
    } else {
      arguments.named.emplace_back(keyword, std::move(value));
    }
  }
  return arguments;
}

// The expressions that have a subject and arguments.
Value Evaluator::apply(const Expression& expression, const Scope& scope) {
  const Value subject = evaluate(expression.operands[0], scope);
  Arguments arguments = arguments_of(expression, scope);
  if (expression.kind == Expression::kCall) return call(subject, std::move(arguments));
  const std::vector<Value>& values = arguments.positional;
  const std::string& name = expression.name;
  const int64_t arguments_weight = weight_of(arguments);
  spend(arguments_weight);
  if (expression.kind == Expression::kTest) {
    const bool reads_all = name == "lower" || name == "upper" || name == "test" || name == "in";
    if (reads_all) spend(subject.weight());
    return apply_test(name, subject, arguments);
  }
  if (subject.text()) spend(subject.weight());
  if (expression.kind == Expression::kSubscript)
    return belongs_to_loop(subject) ? loop_field(*subject.function(), values[0].as_text())
                                    : subscript(subject, values[0]);
  if (expression.kind == Expression::kSlice) return paid_for(slice(subject, values[0], values[1], values[2]));
  if (belongs_to_loop(subject) && name == "length") return loop_field(*subject.function(), name);
  // Templates ask for `messages | length` in loops, and that walks nothing.
  const bool is_instant = subject.list() && (name == "length" || name == "first" || name == "last");
  if (!is_instant) spend(subject.weight() + shallow_weight(subject) * arguments_weight);
  Value result = apply_filter(name, subject, arguments);
  spend(std::max(shallow_weight(result), result.weight() - subject.weight()));
  return result;
}

Value Evaluator::call(const Value& callee, Arguments arguments) {
  if (const Undefined* missing = callee.undefined()) {
    refuse("calling `{}` is not supported{}", missing->name,
           changes_its_owner(missing->name) ? ": `transformers` lets no template change a list or a mapping"
                                            : "");
  }
  const Function* function = callee.function();
  if (belongs_to_loop(callee)) return call_loop(*function, arguments);
  if (function != nullptr && function->body != nullptr) return call_macro(*function, std::move(arguments));
  // A mapping's methods walk no more than they give back, and the global functions only what has no name.
  if (function != nullptr && function->owner.undefined()) {
    for (const Value& value : arguments.positional) spend(value.weight());
  } else {
    spend(weight_of(arguments) + (function != nullptr && function->owner.dict() ? 0 : callee.weight()));
  }
  return paid_for(call_builtin(callee, arguments));
}

}  // namespace weft::text::jinja
