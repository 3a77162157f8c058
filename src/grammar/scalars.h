#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/numbers.h"
#include "grammar/schema.h"

namespace telquel::constraint {

// Adds strings and numbers to a grammar. Schemas with the same rules share one node.
class Scalars {
 public:
  explicit Scalars(Grammar& grammar) : grammar_(grammar) {}

  // Returns an automaton for the strings that `value`'s patterns, formats and exclusions allow. Lengths,
  // const and enum are not applied.
  Automaton texts(const Schema& schema, const Conjunction& value);

  // Adds a node for a quoted JSON string. If `bare` is set, the string is unquoted and must match `bare`,
  // which must outlive this object.
  Node string(const Schema& schema, const Conjunction& value, const Automaton* bare, Spelling spelling);
  Node string(const Automaton& allowed, Lengths lengths, const Automaton* bare, Spelling spelling);

  // `types` has kInteger, kFraction or both.
  Node number(const Schema& schema, const Conjunction& value, JsonTypes types, Spelling spelling);

 private:
  struct StringRule {
    std::vector<std::string> patterns, formats;  // each format is stored as its regex
    std::vector<std::string> avoided,
        excluded;  // patterns that the string must not match, and texts that it must not equal
    auto operator<=>(const StringRule&) const = default;
  };

  static StringRule find_rule(const Schema& schema, const Conjunction& value);

  Grammar& grammar_;
  std::map<std::tuple<StringRule, Lengths, const Automaton*, Spelling>, Node> strings_;
  std::map<NumberRule, Node> numbers_;
};

}  // namespace telquel::constraint
