#pragma once

#include <memory>
#include <vector>

#include "program/program.h"

namespace telquel {

// Consecutive nodes of a program, as a program of their own. It is what one device runs when
// a model is split (pipeline parallelism). Values, caches and pools keep their ids.
struct Stage {
  std::shared_ptr<const Program> program;
  int64_t first_node;
  int64_t end_node;
  // The values that are live before it and after it, ascending, so one stage's exports are the next one's
  // imports. The stage's first nodes read the imports: they are Inputs, in slots from `first_slot`. The
  // exports are kept, so that the host can read them.
  std::vector<ValueId> imports;
  std::vector<ValueId> exports;
  int32_t first_slot = 0;
};

// `whole` must outlive the result.
//
// A stage can read only its own pages. If a cut separates a cache's owner from a reader, as it may when
// layers share a KV cache, the step's new rows cross the cut like any other value, and the reader's stage
// appends them to a copy of its own. So every cut is valid, and none changes the bits.
Stage cut_stage(const Program& whole, int64_t first_node, int64_t end_node);

// The first node of each layer, and then the number of nodes. What precedes or follows all layers counts
// as part of the first or the last.
std::vector<int64_t> layer_starts(const Program& program);

}  // namespace telquel
