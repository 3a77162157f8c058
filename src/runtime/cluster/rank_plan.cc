#include "runtime/cluster/rank_plan.h"

#include "runtime/cluster/shards.h"
#include "runtime/devices.h"

namespace telquel {

std::vector<RankPlan> plan_ranks(const Runtime& runtime, int64_t ranks, const ModelOptions& options,
                                 std::vector<int64_t> split) {
  const Program& program = runtime.program();
  if (split.empty()) split = layers_by_rank(program, std::vector<int64_t>(ranks, 1), options);
  const std::vector<int64_t> starts = layer_starts(program);
  check_split(split, ranks, std::ssize(starts) - 1);

  DeviceAssignment assignment = std::move(open_assignments(program, options, runtime.threads(), 0)[0]);
  std::vector<RankPlan> plans;
  for (const int64_t count : split) {
    if (count == 0) fail(ErrorCode::kInvalidArgument, "the split gives rank {} no layer", plans.size());
    assignment.layers = {assignment.layers.end, assignment.layers.end + count};
    assignment.stages = {cut_stage(program, starts[assignment.layers.first], starts[assignment.layers.end])};
    const Stage& stage = assignment.stages[0];
    assignment.weigh(runtime.limits());
    assignment.plan.cache =
        assignment.cache_bytes(runtime.limits().context, cluster_step(options.batch_size, ranks));
    int64_t sent = stage.exports.empty() ? program.vocabulary() : 0;
    for (const ValueId value : stage.exports) sent += program.values[value].width;
    plans.push_back({assignment.layers, assignment.plan, 4 * sent,
                     shards_of(runtime.checkpoint(), stage.program->nodes)});
  }
  return plans;
}

}  // namespace telquel
