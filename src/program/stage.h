#pragma once

#include <memory>
#include <vector>

#include "program/program.h"

namespace telquel {

// Consecutive nodes of a program, as a program of their own. Values, caches and pools keep their numbers.
struct Stage {
  std::shared_ptr<const Program> program;
  int64_t first_node;
  int64_t end_node;
  // What is live before it, and after it, ascending. So one stage's exports are the next one's imports.
  // The imports are the first nodes: Inputs, in slots from `first_slot`. The exports are kept.
  std::vector<ValueId> imports;
  std::vector<ValueId> exports;
  int32_t first_slot = 0;
};

// `whole` must outlive the result.
Stage cut_stage(const Program& whole, int64_t first_node, int64_t end_node);

// The first node of each layer, and then the number of nodes. What precedes or follows all layers counts
// as part of the first or the last.
std::vector<int64_t> layer_starts(const Program& program);

}  // namespace telquel
