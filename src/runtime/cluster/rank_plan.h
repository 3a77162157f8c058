#pragma once

#include <set>
#include <string>
#include <vector>

#include "runtime/runtime.h"

namespace telquel {

struct RankPlan {
  LayerRange layers;
  MemoryPlan memory;   // with the cache of one sequence at the full context
  int64_t sent_bytes;  // per token: activations, or logits in the case of the last rank
  std::set<std::string> shards;
};

// Plans how the runtime's model would be split over `ranks` machines, each with one device like the runtime's
// first.
std::vector<RankPlan> plan_ranks(const Runtime& runtime, int64_t ranks, const ModelOptions& options,
                                 std::vector<int64_t> split);

}  // namespace telquel
