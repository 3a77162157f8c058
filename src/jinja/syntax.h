#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jinja/value.h"

// A parsed template.
namespace telquel::jinja {

struct Expression {
  // Each comment gives the operands.
  enum Kind {
    kConstant,
    kVariable,
    kList,           // items
    kTuple,          // items
    kDict,           // keys and values in turn
    kAttribute,      // object
    kItem,           // object, key
    kSlice,          // object, start, stop, step
    kCall,           // function, arguments
    kFilter,         // value, arguments
    kTest,           // value, arguments
    kNamedArgument,  // value
    kSpreadList,     // value; as in f(*value)
    kSpreadDict,     // value; as in f(**value)
    kNot,            // value
    kAnd,            // left, right
    kOr,             // left, right
    kBinary,         // left, right
    kComparisons,    // left, then a kComparison for each operator
    kComparison,     // right
    kConditional,    // value, condition, alternative
  };

  Kind kind = kConstant;
  int line = 0;
  int height = 1;
  std::string name = {};  // of a variable, an attribute, a filter, a test or an argument
  Value constant = {};
  Value (*operation)(const Value&, const Value&) = nullptr;  // of a kBinary or a kComparison
  std::vector<Expression> operands = {};
};

struct Statement;
using Body = std::vector<Statement>;

struct Signature {
  struct Parameter {
    std::string name;
    std::optional<Expression> fallback;
  };

  std::string name;
  std::vector<Parameter> parameters;
  // A macro takes these only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

// The variable, which no template can spell, through which a block's output reaches its filters.
inline constexpr std::string_view kCaptured = "captured output";

struct Statement {
  // Each comment gives the expressions, and then the bodies.
  enum Kind {
    kPrint,        // value
    kIf,           // conditions; a body for each, and else
    kFor,          // target, items, condition; body, else
    kSet,          // target, value
    kSetBlock,     // target, filters; body
    kFilterBlock,  // filters; body
    kWith,         // targets and values in turn; body
    kMacro,        // ; body
    kCallBlock,    // call; body
    kBreak,
    kContinue,
  };

  Kind kind = kPrint;
  int line = 0;
  std::vector<Expression> expressions = {};
  std::vector<Body> bodies = {};
  Signature signature = {};  // of a kMacro or a kCallBlock
  bool recursive = false;    // of a kFor
};

}  // namespace telquel::jinja
