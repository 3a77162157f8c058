#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace telquel::constraint {

// A pattern that only strings of a JSON Schema "format" match. It is absent for a format that is not known,
// which the drafts then treat as an annotation.
std::optional<std::string> format_pattern(std::string_view format);

}  // namespace telquel::constraint
