#pragma once

#include "grammar/grammar.h"

namespace telquel::constraint {

// Adds a node that matches the encoded bytes of any one character in `chars`. Returns kNothing if `encoding`
// can represent none of them.
Node spell_chars(Grammar& grammar, const CharSet& chars, Encoding encoding);

}  // namespace telquel::constraint
