#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel::constraint {

// A pattern that only strings of a JSON Schema "format" match. It is empty for a format that any string has,
// and absent for one that is not known.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace telquel::constraint
