#pragma once

#include <string_view>
#include <vector>

#include "grammar/automaton.h"

namespace telquel::constraint {

struct Expression {
  enum class Kind { kChars, kSequence, kChoice, kRepeat, kStart, kEnd, kLookahead, kNegativeLookahead };

  Kind kind = Kind::kSequence;
  CharSet chars;
  std::vector<Expression> parts;  // a repeat or a lookahead has exactly one part
  int min = 0, max = 0;
};

// Validators' regex dialects disagree on a few things, such as whether \w matches é. This enum says whether a
// text must match in every dialect, or in at least one.
enum class Matches { kInEveryDialect, kInSomeDialect };

// Parses ECMA-262 syntax, as JSON Schema uses it. Throws kInvalidArgument for a syntax error, and
// kUnsupported for features that an automaton cannot check. The error's message has no subject, as in "has an
// unmatched )", so that the caller can put the pattern's path before it.
Expression parse_regex(std::string_view pattern, Matches matches, Budget& budget);

}  // namespace telquel::constraint
