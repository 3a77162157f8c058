#pragma once

#include "grammar/scalars.h"

namespace telquel::constraint {

// The text between the parentheses of a Python call whose arguments satisfy `schema`, as in a=1, b='x'. A
// value is JSON, True, False, None, or a string in single quotes.
Node add_keyword_arguments(Grammar& grammar, Scalars& scalars, const Schema& schema);

}  // namespace telquel::constraint
