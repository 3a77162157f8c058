#include "backends/vulkan/plan/log_layout.h"

#include "base/numbers.h"

namespace telquel::vulkan {

std::map<LogId, LogLayout> lay_out_logs(const Program& program, bool narrow) {
  std::map<LogId, LogLayout> layouts;
  const auto attended = [&](LogId log, int64_t heads, bool transposed) {
    const int64_t head_dim = program.logs[log].width / heads;
    layouts[log] = {head_dim, heads * ceil_div(head_dim, 4), narrow ? 8 : 16, transposed};
  };
  const auto exact = [&](LogId log) {
    layouts.insert({log, {program.logs[log].width, ceil_div(program.logs[log].width, 4), 16, false}});
  };
  for (const Node& node : program.nodes) {
    if (const auto* attend = std::get_if<Attend>(&node.op)) {
      attended(attend->keys, attend->kv_heads, true);
      attended(attend->values, attend->kv_heads, false);
    } else if (const auto* shared = std::get_if<AttendShared>(&node.op)) {
      attended(shared->recent, 1, false);
      if (shared->summaries) attended(*shared->summaries, 1, false);
    } else if (const auto* select = std::get_if<SelectKeys>(&node.op)) {
      attended(select->keys, 1, true);
    } else if (const auto* compress = std::get_if<Compress>(&node.op)) {
      exact(compress->values);
      exact(compress->scores);
    } else if (const auto* conv = std::get_if<Conv>(&node.op)) {
      exact(conv->log);
    } else if (const auto* append = std::get_if<Append>(&node.op)) {
      exact(append->log);
    }
  }
  return layouts;
}

}  // namespace telquel::vulkan
