#pragma once

#include <string_view>

#include "grammar/automaton.h"
#include "grammar/regex_syntax.h"

namespace telquel::constraint {

// Returns an automaton that accepts the texts containing a match of `pattern`. Throws as parse_regex() does.
Automaton compile_regex(std::string_view pattern, Budget& budget, Matches matches = Matches::kInEveryDialect);

}  // namespace telquel::constraint
