#pragma once

#include <string_view>
#include <vector>

#include "engine/constraint/automaton.h"

namespace telquel::constraint {

struct Expression {
  enum class Kind { kChars, kSequence, kChoice, kRepeat, kStart, kEnd };

  Kind kind = Kind::kSequence;
  CharSet chars;
  std::vector<Expression> parts;  // a repeat has one
  int min = 0, max = 0;
};

// A text matches if it holds a match of `body` and of each of `required`, and of none of `forbidden`.
struct Regex {
  Expression body;
  std::vector<Expression> required, forbidden;  // the lookaheads that follow a leading ^
};

// ECMA-262's syntax, as JSON Schema uses it. Throws kInvalidArgument for an error in it, and kUnsupported for
// what an automaton cannot check; the message is a clause about the pattern.
Regex parse_regex(std::string_view pattern, Budget& budget);

}  // namespace telquel::constraint
