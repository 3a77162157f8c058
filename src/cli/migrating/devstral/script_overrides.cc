#include "cli/migrating/devstral/script_overrides.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "program/op_traits.h"

namespace telquel::cli {
namespace {

void shift_zero_points(const Config& config, Op& op) {
  for (const Matrix* matrix : traits(op).matrices) {
    if (!matrix->format.starts_with("AWQ") && !matrix->format.starts_with("GPTQ")) continue;
    const int64_t offset = config.integer("zero_point_offset");
    if (offset < -255 || offset > 255) config.reject("zero_point_offset", "between -255 and 255");
    const_cast<Matrix*>(matrix)->zero = static_cast<int>(offset);  // safe, as `op` owns it and is not const
  }
}

}  // namespace

std::string config_key_for(const std::string& key) {
  return key == "rope_type" ? "rope_scaling.rope_type" : key;
}

void apply_script_overrides(const Checkpoint& checkpoint, Program& program) {
  const Config& config = checkpoint.config();
  const std::vector<std::string> unread = checkpoint.unread_overrides();
  const auto is_given = [&](std::string_view key) { return std::ranges::count(unread, key) > 0; };
  if (auto* embed = std::get_if<Embed>(&program.nodes.front().op);
      embed != nullptr && is_given("embedding_multiplier"))
    embed->table.factor *= static_cast<float>(config.number("embedding_multiplier"));
  for (Node& node : program.nodes) {
    if (auto* rope = std::get_if<Rope>(&node.op); rope != nullptr && is_given("rope_interleaved"))
      rope->interleaved = config.flag("rope_interleaved");
    if (is_given("zero_point_offset")) shift_zero_points(config, node.op);
  }
}

}  // namespace telquel::cli
