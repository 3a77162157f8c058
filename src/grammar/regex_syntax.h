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

// Validators' regex dialects disagree on a few things, such as whether \w matches é. This says whether a text
// must match in all of them, or in at least one.
enum class Matches { kInEveryDialect, kInSomeDialect };

// Parses ECMA-262 syntax, as JSON Schema uses it. Throws kInvalidArgument for a syntax error, and
// kUnsupported for what an automaton cannot check. The message is a clause, such as "has an unmatched )".
Expression parse_regex(std::string_view pattern, Matches matches, Budget& budget);

}  // namespace telquel::constraint
