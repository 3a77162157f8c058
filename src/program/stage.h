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
  // The values that are live on entry to the stage and on exit, ascending, so one stage's exports are the
  // next stage's imports. The stage begins with an Input node for each import, in slots from `first_slot`.
  // The exports are marked as kept, so that the host can read them.
  std::vector<ValueId> imports;
  std::vector<ValueId> exports;
  int32_t first_slot = 0;
};

// Returns nodes [first_node, end_node) of `whole` as a stage. `whole` must outlive the result.
//
// A stage can read only its own pages. If a cut separates the node that writes a cache from a node that reads
// it, as it may when layers share a KV cache, the step's new rows cross the cut like any other value, and the
// reader's stage appends them to its own copy of the cache. So every cut is valid, and the results stay
// bit-identical.
Stage cut_stage(const Program& whole, int64_t first_node, int64_t end_node);

// Returns the index of each layer's first node, followed by the total number of nodes. Nodes before the first
// layer count as part of it, and nodes after the last layer as part of the last.
std::vector<int64_t> layer_starts(const Program& program);

}  // namespace telquel
