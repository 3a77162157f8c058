#include "program/cache_layout.h"

#include <algorithm>

#include "base/error.h"
#include "program/cost.h"
#include "program/op_traits.h"

namespace telquel {

int64_t CacheLayout::sequence_bytes(int64_t tokens) const {
  return std::min(tokens, window) / tokens_per_row * row_bytes();
}

DType kv_cache_type(const Program& whole, bool allow_16_bit) {
  return allow_16_bit && !has_only_f32_matrices(whole) ? DType::kBf16 : DType::kF32;
}

std::string_view kv_cache_name(const Program& program, DType kv_type) {
  if (std::ranges::any_of(program.caches, &CacheInfo::is_int8)) return "int8";
  return kv_type == DType::kBf16 ? "bf16" : "f32";
}

std::vector<CacheLayout> lay_out_caches(const Program& program, DType kv_type) {
  std::vector<CacheLayout> layouts;
  for (int64_t node = 0; node < std::ssize(program.nodes); ++node) {
    for (const CacheId id : traits(program.nodes[node].op).caches_written) {
      const CacheInfo& cache = program.caches[id];
      const PoolInfo& pool = program.pools[cache.pool];
      const bool is_exact = cache.form == CacheForm::kState || cache.form == CacheForm::kRecurrent;
      const DType float_type = is_exact ? DType::kF32 : kv_type;
      layouts.push_back({id, node, cache.form, cache.is_int8 ? DType::kI8 : float_type, cache.heads,
                         cache.width / cache.heads, cache.pool, pool.window, pool.tokens_per_row});
    }
  }
  return layouts;
}

void check_caches(const Program& program) {
  std::vector<const Node*> owners(program.caches.size());
  const auto require = [&](bool holds, CacheId id, std::string_view fault) {
    if (!holds) fail(ErrorCode::kInvalidArgument, "the cache {} {}", program.caches[id].name, fault);
  };
  for (const Node& node : program.nodes) {
    const OpTraits op = traits(node.op);
    for (const CacheId id : op.caches_written) {
      require(owners[id] == nullptr, id, "is written by two nodes");
      owners[id] = &node;
    }
    for (const auto& [id, form] : op.caches_read) {
      require(program.caches[id].form == form, id, "is declared in another form than its reader needs");
      require(owners[id] == &node || (owners[id] != nullptr && is_any_of<Append>(owners[id]->op)), id,
              "is read before an Append writes it");
    }
  }
}

}  // namespace telquel
