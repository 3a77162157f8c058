#pragma once

#include "grammar/grammar.h"

namespace telquel::constraint {

// The bytes of any one of `chars`. kNothing if the encoding has none of them.
Node spell_chars(Grammar& grammar, const CharSet& chars, Encoding encoding);

}  // namespace telquel::constraint
