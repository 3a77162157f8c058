#pragma once

#include <optional>
#include <string_view>

#include "grammar/automaton.h"

namespace telquel::constraint {

// Dialects of regular expressions. JSON Schema prescribes ECMA-262's, in which \d and \w are ASCII only.
// Python and Rust, which validate many replies, use Unicode classes.
enum class Dialect { kEcma, kUnicode };

// The characters of \d, \w, \s, \D, \W or \S. Nothing for any other letter.
std::optional<CharSet> escape_class(char32_t letter, Dialect dialect);

// The characters of a Unicode general category such as L or Lu. Empty for any other name.
CharSet category_chars(std::string_view name);

}  // namespace telquel::constraint
