#include "verify/taps.h"

#include <map>
#include <type_traits>

namespace telquel::verify {
namespace {

// Returns the name of the op's C++ type. It is parsed from __PRETTY_FUNCTION__, so that a new op needs no
// entry here.
template <class Kind>
std::string_view type_name() {
  // These ops have other names in reports. Scripts parse the reports, so the names must not change.
  if (std::is_same_v<Kind, HyperConnectionWeights>) return "StreamWeights";
  if (std::is_same_v<Kind, HyperConnectionRead>) return "ReadStreams";
  if (std::is_same_v<Kind, HyperConnectionWrite>) return "WriteStreams";
  constexpr std::string_view kBefore = "Kind = telquel::";
  std::string_view name = __PRETTY_FUNCTION__;
  name.remove_prefix(name.find(kBefore) + kBefore.size());
  return name.substr(0, name.find_first_of(";]"));
}

Tap::Kind kind_of(const Program& program, const Node& node) {
  if (node.output == program.logits) return Tap::kLogits;
  if (is_any_of<Route>(node.op)) return Tap::kRoutes;
  return is_any_of<SelectKeys>(node.op) ? Tap::kKeys : Tap::kValues;
}

}  // namespace

std::vector<Tap> list_taps(const Program& program) {
  std::vector<int64_t> blocks(program.values.size(), 1);
  std::map<std::string, int> uses{{"ids", 1}, {"logits", 1}};  // names that the trace format reserves
  std::vector<Tap> taps;
  for (const Node& node : program.nodes) {
    if (node.output == kNoValue) continue;
    if (const auto* compress = std::get_if<Compress>(&node.op)) blocks[node.output] = compress->block;
    if (!node.inputs.empty()) blocks[node.output] = blocks[node.inputs[0]];
    if (is_any_of<Route>(node.op) && node.inputs.size() > 1)
      std::erase_if(taps, [&](const Tap& tap) { return tap.value == node.inputs[1]; });

    const ValueInfo& value = program.values[node.output];
    const std::string_view op =
        std::visit([]<class Kind>(const Kind&) { return type_name<Kind>(); }, node.op);
    const int use = node.output == program.logits ? 1 : ++uses[value.name];
    taps.push_back({use > 1 ? value.name + "_" + std::to_string(use) : value.name, kind_of(program, node), op,
                    node.layer, node.output, value.width, blocks[node.output]});
  }
  return taps;
}

}  // namespace telquel::verify
