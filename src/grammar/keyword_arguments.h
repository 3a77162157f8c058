#pragma once

#include "grammar/scalars.h"

namespace telquel::constraint {

// Adds a node for the arguments of a Python call that satisfy `schema`, as in a=1, b='x', without the
// parentheses. A value is JSON, True, False, None, or a string in single quotes.
Node add_keyword_arguments(Grammar& grammar, Scalars& scalars, const Schema& schema);

}  // namespace telquel::constraint
