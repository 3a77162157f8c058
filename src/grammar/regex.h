#pragma once

#include <string_view>

#include "grammar/automaton.h"
#include "grammar/regex_syntax.h"

namespace telquel::constraint {

// Accepts the texts that contain a match of `pattern`. Throws as parse_regex() does.
Automaton compile_regex(std::string_view pattern, Budget& budget, Matches matches = Matches::kInEveryDialect);

}  // namespace telquel::constraint
