// Plans the ops that carry a state from each token to the next. A workgroup processes a *run*: all of one
// sequence's tokens in the batch.

#include <algorithm>

#include "backends/vulkan/plan/planner.h"
#include "base/numbers.h"

namespace telquel::vulkan {
namespace {

// These must match the shaders.
constexpr int64_t kConvChannels = 32;
constexpr int64_t kDeltaColumns = 32;
constexpr int64_t kDeltaSlices = kThreads / kDeltaColumns;
static_assert(kLongestRecurrentConv <= 8);

void launch_by_run(Planner& planner, const Variant& variant, int64_t across, int64_t deep,
                   const Arguments& arguments) {
  planner.launch([=](const StepShape& shape, std::vector<Dispatch>& out) {
    out.push_back({variant, {shape.runs, across, deep}, arguments});
  });
}

}  // namespace

void plan_recurrent_conv(Planner& planner, const Node& node) {
  const auto& op = std::get<RecurrentConv>(node.op);
  launch_by_run(planner, {"recurrent_conv"}, ceil_div(op.taps.rows, kConvChannels), 1,
                Arguments::of(written(planner.value(node.output)), planner.value(node.inputs[0]), kBatch,
                              written(planner.cache(op.state).header), planner.constants().decoded(op.taps),
                              op.taps.cols, op.function));
}

void plan_delta_rule(Planner& planner, const Node& node) {
  const auto& op = std::get<DeltaRule>(node.op);
  const auto in = [&](int index) { return planner.value(node.inputs[index]); };
  const int64_t group = op.value_heads / op.key_heads;
  const int64_t slice_quads = ceil_div(op.key_dim, 4 * kDeltaSlices);
  const int64_t padded_dim = 4 * kDeltaSlices * slice_quads;
  const Table inputs = planner.work(planner.limits().rows, op.key_heads * (2 * padded_dim + 4 * group));

  const uint32_t threads = std::max(planner.abilities().subgroup_size, 32);
  planner.launch(
      {"delta_inputs", {threads}}, Rows::kTokens, 1, op.key_heads,
      Arguments::of(written(inputs), in(0), in(1), in(3), in(4), planner.constants().decoded(op.a_log),
                    planner.constants().decoded(op.dt_bias), op.key_dim, padded_dim, group));
  launch_by_run(planner, {"delta_rule", {static_cast<uint32_t>(slice_quads)}}, op.value_heads,
                ceil_div(op.value_dim, kDeltaColumns),
                Arguments::of(written(planner.value(node.output)), inputs, in(2), kBatch,
                              written(planner.cache(op.state).header), op.key_dim, op.value_dim, group));
}

}  // namespace telquel::vulkan
