#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Lower-cases ASCII letters only, so that the result does not depend on the locale.
inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return lower;
}

}  // namespace telquel
