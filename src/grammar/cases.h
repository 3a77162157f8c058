#pragma once

#include <functional>
#include <vector>

#include "grammar/schema.h"

namespace telquel::constraint {

// One for each branch of the last choice. In a oneOf, each denies the others, unless `is_exclusive` is false.
std::vector<Conjunction> branches_of(const Schema& schema, Conjunction value, bool is_exclusive = true);

struct Cases {
  std::vector<Conjunction> settled;
  bool is_complete = true;  // whether the search came to its end
};

// Splits `value` into settled conjunctions, such that all that is written for one of them satisfies `value`.
// Their number can be exponential, so the search stops at a limit. It follows only those that are `viable`.
Cases find_cases(const Schema& schema, const Conjunction& value,
                 const std::function<bool(const Conjunction&)>& viable);

}  // namespace telquel::constraint
