#include "program/scratch.h"

#include <algorithm>

#include "base/numbers.h"

namespace telquel {
namespace {

struct Live {
  int64_t begin;
  int64_t end;
  size_t last_group;
};

// Rounds a row up to an odd number of 64-byte cache lines, so that the same column of successive rows falls
// in different sets of the CPU's caches.
int64_t row_stride(int64_t width) { return (ceil_div(width, 16) | 1) * 16; }

}  // namespace

ScratchPlan plan_scratch(const Program& program, std::span<const FusedGroup> groups, const Limits& limits) {
  std::vector<size_t> last_read(program.values.size());
  for (size_t k = 0; k < groups.size(); ++k) {
    for (const ValueId value : groups[k].reads) last_read[value] = k;
  }

  ScratchPlan plan{.places = std::vector<ScratchPlan::Place>(program.values.size())};
  std::vector<Live> live;  // sorted by offset
  for (size_t k = 0; k < groups.size(); ++k) {
    std::erase_if(live, [&](const Live& block) { return block.last_group < k; });
    for (const ValueId value : groups[k].writes) {
      const ValueInfo& info = program.values[value];
      const int64_t stride = row_stride(info.width);
      const int64_t size = stride * (info.rows == Rows::kTokens ? limits.rows : limits.outputs);
      int64_t offset = 0;
      auto after = live.begin();
      for (; after != live.end() && after->begin - offset < size; ++after) offset = after->end;
      live.insert(after, {offset, offset + size, info.kept ? groups.size() : last_read[value]});
      plan.places[value] = {offset, stride};
      plan.floats = std::max(plan.floats, offset + size);
    }
  }
  return plan;
}

}  // namespace telquel
