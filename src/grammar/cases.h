#pragma once

#include <functional>
#include <vector>

#include "grammar/schema.h"

namespace telquel::constraint {

// Expands the last of `value`'s choices (an anyOf or a oneOf) into a conjunction for each branch. A branch of
// a oneOf must also fail the other branches, unless `is_exclusive` is false.
std::vector<Conjunction> branches_of(const Schema& schema, Conjunction value, bool is_exclusive = true);

struct Cases {
  std::vector<Conjunction> settled;
  bool is_complete = true;  // false if the search stopped at a limit
};

// Splits `value` into *settled* conjunctions, which have no alternatives left (see Conjunction). Each
// generates only JSON that satisfies `value`. There can be exponentially many, so the search stops at a
// limit. Conjunctions for which `viable` returns false are skipped.
Cases find_cases(const Schema& schema, const Conjunction& value,
                 const std::function<bool(const Conjunction&)>& viable);

}  // namespace telquel::constraint
