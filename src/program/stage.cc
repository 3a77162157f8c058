#include "program/stage.h"

#include <algorithm>
#include <set>
#include <span>

namespace telquel {
namespace {

std::vector<ValueId> live_before(const Program& program, int64_t node) {
  std::vector<bool> is_earlier(program.values.size());
  for (const Node& earlier : std::span(program.nodes).first(node)) {
    if (earlier.output != kNoValue) is_earlier[earlier.output] = true;
  }
  std::set<ValueId> live;
  for (const Node& later : std::span(program.nodes).subspan(node)) {
    std::ranges::copy_if(later.inputs, std::inserter(live, live.end()),
                         [&](ValueId id) { return is_earlier[id]; });
  }
  return {live.begin(), live.end()};
}

}  // namespace

Stage cut_stage(const Program& whole, int64_t first_node, int64_t end_node) {
  if (first_node == 0 && end_node == std::ssize(whole.nodes))
    return {{std::shared_ptr<void>(), &whole}, first_node, end_node};

  Stage stage{nullptr, first_node, end_node, live_before(whole, first_node), live_before(whole, end_node)};
  for (const Node& node : whole.nodes) {
    if (const auto* input = std::get_if<Input>(&node.op))
      stage.first_slot = std::max(stage.first_slot, input->slot + 1);
  }
  Program part{.values = std::vector<ValueInfo>(whole.values.size()),
               .pools = whole.pools,
               .max_context = whole.max_context};
  for (const CacheInfo& cache : whole.caches) part.caches.push_back({.pool = cache.pool});
  for (const ValueId value : stage.imports) {
    part.nodes.push_back({Input{stage.first_slot + static_cast<int32_t>(part.nodes.size())}, {}, value});
    part.values[value] = whole.values[value];
  }
  for (int64_t i = first_node; i < end_node; ++i) {
    const Node& node = part.nodes.emplace_back(whole.nodes[i]);
    if (node.output != kNoValue) part.values[node.output] = whole.values[node.output];
    if (node.output == whole.logits) part.logits = whole.logits;
    if (const auto* append = std::get_if<Append>(&node.op))
      part.caches[append->cache] = whole.caches[append->cache];
    if (is_any_of<Rope>(node.op) && part.rotaries.empty()) part.rotaries = whole.rotaries;
  }
  for (const ValueId value : stage.exports) part.values[value].kept = true;
  stage.program = std::make_shared<const Program>(std::move(part));
  return stage;
}

std::vector<int64_t> layer_starts(const Program& program) {
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < std::ssize(program.nodes); ++i) {
    if (program.nodes[i].layer != std::ssize(starts)) continue;
    // Taking the output rows after the cut spares sending them twice.
    starts.push_back(i > 0 && is_any_of<TakeOutputs>(program.nodes[i - 1].op) ? i - 1 : i);
  }
  starts.push_back(std::ssize(program.nodes));
  return starts;
}

}  // namespace telquel
