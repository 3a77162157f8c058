#pragma once

#include <span>
#include <vector>

#include "program/device.h"
#include "program/fusion.h"

namespace telquel {

// Where each value lives in one buffer of floats. Values that are never live together share space.
struct ScratchPlan {
  struct Place {
    int64_t offset = 0;
    int64_t stride = 0;  // floats between rows; a whole number of CPU cache lines
  };
  std::vector<Place> places;  // indexed by ValueId
  int64_t floats = 0;
};

ScratchPlan plan_scratch(const Program& program, std::span<const FusedGroup> groups, const Limits& limits);

}  // namespace telquel
