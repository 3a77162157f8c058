#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "engine/constraint/grammar.h"
#include "engine/constraint/numbers.h"
#include "engine/constraint/schema.h"

namespace telquel::constraint {

// The tightest of the limits that two keywords, such as minItems and maxItems, put on `value`.
Lengths find_lengths(const Schema& schema, const Conjunction& value, std::string_view min,
                     std::string_view max);

// Adds strings and numbers to a grammar, each kind once however many schemas ask for it.
class Scalars {
 public:
  explicit Scalars(Grammar& grammar) : grammar_(grammar) {}

  // The strings that the patterns and formats of `value` allow, of any length.
  Automaton texts(const Schema& schema, const Conjunction& value);

  // In quotes, or else bare and limited to `bare`, which must outlive this.
  Node string(const Schema& schema, const Conjunction& value, const Automaton* bare);
  Node string(const Automaton& allowed, Lengths lengths, const Automaton* bare);

  Node number(const Schema& schema, const Conjunction& value, bool integers_only);

 private:
  // The patterns, and then the formats as patterns.
  using Patterns = std::pair<std::vector<std::string>, std::vector<std::string>>;

  static Patterns find_patterns(const Schema& schema, const Conjunction& value);

  Grammar& grammar_;
  std::map<std::tuple<Patterns, Lengths, const Automaton*>, Node> strings_;
  std::map<NumberRule, Node> numbers_;
};

}  // namespace telquel::constraint
