#include "backends/vulkan/plan/plan.h"

#include <numeric>

#include "backends/vulkan/plan/planner.h"

namespace telquel::vulkan {

int64_t Plan::bytes() const { return std::reduce(buffer_bytes.begin(), buffer_bytes.end()); }

int64_t Plan::cache_bytes() const {
  int64_t sum = 0;
  for (const CachePages& cache : caches) sum += cache.pages * cache.page_bytes;
  return sum;
}

Plan make_plan(const Program& program, const Limits& limits, const Abilities& abilities) {
  const std::vector<FusedGroup> kernels = fuse(program);
  Plan plan;
  Planner planner(plan, program, limits, abilities, kernels);
  for (const FusedGroup& kernel : kernels) {
    if (kernel.kind == FusedGroup::kProjections) {
      planner.start_node(kernel.first_node);
      plan_projections(planner, kernel);
      continue;
    }
    for (int64_t i = kernel.first_node; i < kernel.end_node; ++i) {
      const Node& node = program.nodes[i];
      planner.start_node(i);
      if (is_any_of<Experts>(node.op)) {
        plan_experts(planner, node);
      } else if (is_any_of<Attend, AttendShared>(node.op)) {
        plan_attention(planner, node);
      } else if (is_any_of<SelectKeys>(node.op)) {
        plan_selection(planner, node);
      } else {
        plan_row_op(planner, node);
      }
    }
  }
  return plan;
}

}  // namespace telquel::vulkan
