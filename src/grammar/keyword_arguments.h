#pragma once

#include "grammar/scalars.h"

namespace telquel::constraint {

// What stands between the parentheses of a Python call whose arguments satisfy `schema`: key=value,
// key=value. A value is JSON, one of Python's words, or a string in single quotes.
Node add_keyword_arguments(Grammar& grammar, Scalars& scalars, const Schema& schema);

}  // namespace telquel::constraint
