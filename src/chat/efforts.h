#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace telquel {

// The APIs' levels of reasoning effort other than "none", from lowest to highest.
inline constexpr auto kEfforts =
    std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});

// Maps an API's reasoning effort to the nearest level that the model knows, since agents send the same levels
// to every model. It never maps one to "none", and a tie goes to the higher level. A word that is not among
// kEfforts is returned as it is.
inline std::string nearest_effort(std::string_view wanted,
                                  const std::function<bool(std::string_view)>& is_known) {
  const int64_t rank = std::ranges::find(kEfforts, wanted) - kEfforts.begin();
  for (int64_t distance = 0; rank < std::ssize(kEfforts) && distance < std::ssize(kEfforts); ++distance) {
    for (const int64_t other : {rank + distance, rank - distance}) {
      if (other >= 0 && other < std::ssize(kEfforts) && is_known(kEfforts[other]))
        return std::string(kEfforts[other]);
    }
  }
  return std::string(wanted);
}

}  // namespace telquel
