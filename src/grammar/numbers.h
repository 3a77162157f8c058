#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "grammar/automaton.h"

namespace telquel::constraint {

// A decimal number held exactly, as strings of digits.
struct Decimal {
  bool negative = false;
  std::string whole, fraction;  // `whole` has no leading zeros, and `fraction` no trailing ones

  // `number` is the text of a JSON number.
  static Decimal parse(std::string_view number);

  bool is_zero() const { return whole.empty() && fraction.empty(); }
  std::string text() const;                          // without an exponent
  auto operator<=>(const Decimal&) const = default;  // an order for map keys, not numeric order
};

// How a number may be written. In a canonical spelling each value has exactly one text, so that equal values
// have equal bytes.
enum class Spelling {
  kAny,
  kCanonical,           // a whole number has no decimal point
  kCanonicalWithPoint,  // a whole number ends in .0
};

struct NumberRule {
  struct Bound {
    Decimal value;
    bool is_lower, is_exclusive;
    auto operator<=>(const Bound&) const = default;
  };

  bool integers_only = false;
  std::vector<Bound> bounds;
  std::vector<Decimal> divisors;                // positive
  std::vector<Decimal> non_divisors, excluded;  // the number must not be a multiple of these, or equal these
  Spelling spelling = Spelling::kAny;

  auto operator<=>(const NumberRule&) const = default;
};

// Returns an automaton for the JSON numbers that satisfy `rule`, and still do after rounding to a double.
Automaton compile_number(const NumberRule& rule, Budget& budget);

}  // namespace telquel::constraint
