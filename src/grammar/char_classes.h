#pragma once

#include <optional>
#include <string_view>

#include "grammar/automaton.h"

namespace telquel::constraint {

// JSON Schema prescribes the first, in which \d and \w are ASCII. Python and Rust, which check many replies,
// follow the second.
enum class Dialect { kEcma, kUnicode };

// For d, w and s, and their capitals.
std::optional<CharSet> escape_class(char32_t letter, Dialect dialect);

// Of a general category such as L or Lu. Empty for any other name.
CharSet category_chars(std::string_view name);

}  // namespace telquel::constraint
