#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "grammar/grammar.h"
#include "grammar/numbers.h"
#include "grammar/schema.h"

namespace telquel::constraint {

// Adds strings and numbers to a grammar, each kind once however many schemas ask for it.
class Scalars {
 public:
  explicit Scalars(Grammar& grammar) : grammar_(grammar) {}

  // The strings of any length that `value` allows, leaving its constants aside.
  Automaton texts(const Schema& schema, const Conjunction& value);

  // In quotes, or else bare and limited to `bare`, which must outlive this.
  Node string(const Schema& schema, const Conjunction& value, const Automaton* bare, Spelling spelling);
  Node string(const Automaton& allowed, Lengths lengths, const Automaton* bare, Spelling spelling);

  // `types` has kInteger, kFraction or both.
  Node number(const Schema& schema, const Conjunction& value, JsonTypes types, Spelling spelling);

 private:
  struct StringRule {
    std::vector<std::string> patterns, formats;  // the formats as patterns
    std::vector<std::string> avoided,
        excluded;  // patterns that it must not match, and texts that it must not be
    auto operator<=>(const StringRule&) const = default;
  };

  static StringRule find_rule(const Schema& schema, const Conjunction& value);

  Grammar& grammar_;
  std::map<std::tuple<StringRule, Lengths, const Automaton*, Spelling>, Node> strings_;
  std::map<NumberRule, Node> numbers_;
};

}  // namespace telquel::constraint
