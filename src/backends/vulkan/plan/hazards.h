#pragma once

#include <algorithm>
#include <vector>

#include "backends/vulkan/plan/arguments.h"

namespace telquel::vulkan {

// Decides where barriers are needed, from the buffer ranges that each dispatch reads and writes. Dispatches
// between two barriers may run concurrently.
class Hazards {
 public:
  // Records the next dispatch, and returns whether a barrier must come before it.
  bool needs_barrier(const Arguments& next) {
    const bool conflicts = std::ranges::any_of(next.references(), [&](const Arguments::Reference& reference) {
      return std::ranges::any_of(in_use_, [&](const Place& used) {
        return (used.is_written || reference.place.is_written) && used.overlaps(reference.place);
      });
    });
    if (conflicts) in_use_.clear();
    for (const Arguments::Reference& reference : next.references()) in_use_.push_back(reference.place);
    return conflicts;
  }

 private:
  std::vector<Place> in_use_;
};

}  // namespace telquel::vulkan
