// The tree of a template, and the parser that builds it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace weft::text::jinja {

struct Expression {
  enum Kind {
    kLiteral,      // value
    kVariable,     // name; without one, the text of the statement's block
    kList,         // [operands]
    kTuple,        // (operands)
    kDict,         // {operands[0]: operands[1], ...}
    kNot,          // not operands[0]
    kSign,         // name operands[0]
    kOperator,     // operands[0] name operands[1]
    kComparison,   // operands[0] operands[1].keyword operands[1] operands[2].keyword operands[2] ...
    kConditional,  // operands[0] if operands[1] else operands[2]
    kAttribute,    // operands[0].name
    kSubscript,    // operands[0][operands[1]]
    kSlice,        // operands[0][operands[1]:operands[2]:operands[3]]
    kCall,         // operands[0](the other operands)
    kFilter,       // operands[0] | name(the other operands)
    kTest,         // operands[0] is name(the other operands)
  };
  Kind kind = kLiteral;
  std::string name;
  Value value;
  std::vector<Expression> operands;
  std::string keyword;  // Of an argument: its name, or the * or ** that spreads it.
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  enum Kind {
    kPrint,       // expressions
    kIf,          // blocks[i] for the first true expressions[i]; one more block is the `else`
    kFor,         // for targets[0] in expressions[0] if expressions[1]: blocks[0], else blocks[1]
    kSet,         // targets[0] = expressions[0], which may filter the text of blocks[0]
    kFilter,      // expressions[0], which filters the text of blocks[0]
    kWith,        // targets = expressions: blocks[0]
    kMacro,       // name(targets = expressions): blocks[0]
    kCall,        // expressions[0], whose `caller` is the macro in blocks[0]
    kGeneration,  // blocks[0]
    kBreak,
    kContinue,
  };
  // A macro takes each of these only if its body names it.
  struct Extras {
    bool varargs = false, kwargs = false, caller = false;
  };
  Kind kind = kPrint;
  int line = 0;
  std::string name;
  std::vector<Expression> targets;  // Each a variable, a namespace's attribute, or a tuple of targets.
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  bool recursive = false;
  Extras extras;
};

// Refusals open with the line.
Block parse(std::string_view source);

}  // namespace weft::text::jinja
