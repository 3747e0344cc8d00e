// Walks a template's tree within a budget of steps. jinja.cpp has the statements, and evaluator.cpp the
// expressions.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/jinja.hpp"

namespace weft::text::jinja {

class Evaluator {
 public:
  explicit Evaluator(const Dict& variables);
  Rendering render(const Block& statements);

 private:
  enum class Flow { kNext, kBreak, kContinue };

  struct Loop {
    const Statement* statement = nullptr;
    std::vector<Value> items;
    int64_t index = 0;
    int64_t depth = 0;  // Of a recursive loop.
    std::optional<Value> last_change;
  };

  // Macros and `loop` know their scope by its number, so one that outlives it is noticed.
  struct Scope {
    Scope(Evaluator& evaluator, Scope* outer);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { open.pop_back(); }

    std::vector<Scope*>& open;
    int64_t number;
    Scope* parent;
    std::map<std::string_view, Value> variables;
    Loop* loop = nullptr;  // In the body of a loop.
  };

  struct Descent {
    explicit Descent(Evaluator& evaluator);
    ~Descent() { --depth; }
    int& depth;
  };

  void spend(int64_t steps);
  Value paid_for(Value value);
  Scope& scope_of(const Function& function);

  Flow run(const Block& statements, Scope& scope);
  Flow execute(const Statement& statement, Scope& scope);
  void write(const Value& value);
  template <class Run>
  Value capture(const Run& run_it);
  Value filtered_block(const Statement& statement, Scope& outer);
  void bind(const Expression& target, const Value& value, Scope& scope);
  Flow run_loop(const Statement& statement, const Value& items, Scope& outer, int64_t depth);
  Value call_macro(const Function& function, Arguments arguments);
  Value call_loop(const Function& function, const Arguments& arguments);

  Value evaluate(const Expression& expression, const Scope& scope);
  Value look_up(std::string_view name, const Scope& from) const;
  Value loop_field(const Function& function, std::string_view name);
  Value collect(const Expression& expression, const Scope& scope);
  Value operate(std::string_view symbol, const Value& left, const Value& right);
  bool compare(const Expression& expression, const Scope& scope);
  Arguments arguments_of(const Expression& expression, const Scope& scope);
  Value apply(const Expression& expression, const Scope& scope);
  Value call(const Value& callee, Arguments arguments);

  const Dict& given_;
  int64_t step_limit_;
  int64_t steps_ = 0;
  int depth_ = 0;
  int line_ = 1;
  std::vector<Scope*> open_scopes_;  // By number.
  int64_t scopes_made_ = 0;
  Rendering result_;
  std::string* out_ = &result_.text;
};

}  // namespace weft::text::jinja
