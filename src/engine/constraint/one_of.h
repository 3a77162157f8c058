#pragma once

#include "engine/constraint/schema.h"

namespace telquel::constraint {

// Whether an object may get keys that its schema does not name. JSON Schema allows that unless told
// otherwise, but who lists properties means those.
bool takes_unnamed_keys(const Schema& schema, const Conjunction& object);

// Throws unless it is plain that nothing written for one branch of the last choice of `value` satisfies
// another. A oneOf is then an anyOf.
void require_exclusive_branches(const Schema& schema, const Conjunction& value, Budget& budget);

}  // namespace telquel::constraint
