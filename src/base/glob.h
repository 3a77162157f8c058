#pragma once

#include <string_view>

namespace telquel {

// In `pattern`, * stands for any text, # for a number, and | separates alternatives.
bool matches_glob(std::string_view pattern, std::string_view name);

}  // namespace telquel
