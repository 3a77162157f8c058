#include "backends/vulkan/plan/cache_layout.h"

#include "base/numbers.h"

namespace telquel::vulkan {

std::map<CacheId, CacheLayout> lay_out_caches(const Program& program, bool narrow) {
  std::map<CacheId, CacheLayout> layouts;
  const auto attended = [&](CacheId cache, int64_t heads, bool transposed) {
    const int64_t head_dim = program.caches[cache].width / heads;
    layouts[cache] = {head_dim, heads * ceil_div(head_dim, 4), narrow ? 8 : 16, transposed};
  };
  const auto exact = [&](CacheId cache) {
    layouts.insert(
        {cache, {program.caches[cache].width, ceil_div(program.caches[cache].width, 4), 16, false}});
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
      exact(conv->cache);
    } else if (const auto* append = std::get_if<Append>(&node.op)) {
      exact(append->cache);
    }
  }
  return layouts;
}

}  // namespace telquel::vulkan
