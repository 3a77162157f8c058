#include "program/stage.h"

#include <algorithm>
#include <set>
#include <span>

#include "program/op_traits.h"

namespace telquel {
namespace {

// The nodes before `first` that write a cache which one of the nodes from `first` to `end` reads.
std::vector<const Node*> earlier_owners(const Program& program, int64_t first, int64_t end) {
  std::vector<bool> is_read(program.caches.size());
  for (int64_t i = first; i < end; ++i) {
    for (const OpTraits::CacheRead& read : traits(program.nodes[i].op).caches_read)
      is_read[read.cache] = true;
  }
  std::vector<const Node*> owners;
  for (const Node& node : std::span(program.nodes).first(first)) {
    if (std::ranges::any_of(traits(node.op).caches_written, [&](CacheId id) -> bool { return is_read[id]; }))
      owners.push_back(&node);
  }
  return owners;
}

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
  for (const Node* owner : earlier_owners(program, node, std::ssize(program.nodes)))
    live.insert(owner->inputs.begin(), owner->inputs.end());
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
               .caches = whole.caches,
               .pools = whole.pools,
               .max_context = whole.max_context};
  for (const ValueId value : stage.imports) {
    part.nodes.push_back({Input{stage.first_slot + static_cast<int32_t>(part.nodes.size())}, {}, value});
    part.values[value] = whole.values[value];
  }
  for (const Node* owner : earlier_owners(whole, first_node, end_node)) part.nodes.push_back(*owner);
  for (int64_t i = first_node; i < end_node; ++i) {
    const Node& node = part.nodes.emplace_back(whole.nodes[i]);
    if (node.output != kNoValue) part.values[node.output] = whole.values[node.output];
    if (node.output == whole.logits) part.logits = whole.logits;
    if (traits(node.op).rotary && part.rotaries.empty()) part.rotaries = whole.rotaries;
  }
  for (const ValueId value : stage.exports) part.values[value].kept = true;
  stage.program = std::make_shared<const Program>(std::move(part));
  return stage;
}

std::vector<int64_t> layer_starts(const Program& program) {
  std::vector<int64_t> starts{0};
  for (int64_t i = 0; i < std::ssize(program.nodes); ++i) {
    if (program.nodes[i].layer != std::ssize(starts)) continue;
    // Cut before a TakeOutputs. Otherwise both its input and its output would have to be sent to the next
    // stage.
    starts.push_back(i > 0 && is_any_of<TakeOutputs>(program.nodes[i - 1].op) ? i - 1 : i);
  }
  starts.push_back(std::ssize(program.nodes));
  return starts;
}

}  // namespace telquel
