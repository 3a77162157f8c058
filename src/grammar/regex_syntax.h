#pragma once

#include <string_view>
#include <vector>

#include "grammar/automaton.h"

namespace telquel::constraint {

struct Expression {
  enum class Kind { kChars, kSequence, kChoice, kRepeat, kStart, kEnd, kLookahead, kNegativeLookahead };

  Kind kind = Kind::kSequence;
  CharSet chars;
  std::vector<Expression> parts;  // a repeat or a lookahead has one
  int min = 0, max = 0;
};

// Validators disagree about a few things, such as whether \w takes é. This says whose matches count.
enum class Matches { kInEveryDialect, kInSomeDialect };

// ECMA-262's syntax, as JSON Schema uses it. Throws kInvalidArgument for an error in it, and kUnsupported for
// what an automaton cannot check; the message is a clause about the pattern.
Expression parse_regex(std::string_view pattern, Matches matches, Budget& budget);

}  // namespace telquel::constraint
