#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jinja/value.h"

// The syntax tree of a parsed template.
namespace telquel::jinja {

struct Expression {
  // The comment beside each kind lists the contents of `operands`, in order.
  enum Kind {
    kConstant,
    kVariable,
    kList,           // items
    kTuple,          // items
    kDict,           // alternating keys and values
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
  // A macro accepts the implicit parameters varargs, kwargs and caller only if its body mentions them.
  bool takes_varargs = false;
  bool takes_kwargs = false;
  bool takes_caller = false;
};

// The variable that passes a block's output to its filters. Its name has a space, so no template can use it.
inline constexpr std::string_view kCaptured = "captured output";

struct Statement {
  // The comment beside each kind lists its `expressions` and then, after a semicolon, its `bodies`.
  enum Kind {
    kPrint,        // value
    kIf,           // conditions; a body for each condition, then the else body
    kFor,          // target, items, condition; body, else
    kSet,          // target, value
    kSetBlock,     // target, filters; body
    kFilterBlock,  // filters; body
    kWith,         // alternating targets and values; body
    kMacro,        // no expressions; body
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
