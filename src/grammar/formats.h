#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel::constraint {

// A regular expression that matches only valid strings of a JSON Schema "format". Returns nothing for an
// unknown format, which JSON Schema treats as an annotation.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace telquel::constraint
