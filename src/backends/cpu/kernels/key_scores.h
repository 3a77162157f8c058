#pragma once

#include "backends/cpu/kernels/outer_tile.h"

namespace telquel::cpu::TELQUEL_BUILD {

// Computes the scores of SelectKeys for one page of keys. Each SIMD lane holds one key, and sums that key's
// heads in order.
template <class Cache>
void score_keys(const IndexJob& job) {
  for (int64_t key = 0; key < kKeysPerPage; key += kAttentionVectors * kLanes) {
    Vec totals[kAttentionVectors] = {};
    for (int64_t head = 0; head < job.heads; head += kQueryTile) {
      with_count<kQueryTile>(job.heads - head, [&](auto n) {
        OuterTile<Cache, n.kCount, kAttentionVectors> tile;
        tile.add({job.queries.data + head * job.queries.stride, job.queries.stride},
                 {job.keys + key, kKeysPerPage}, 0, parts(job.dim, Cache::kPerUnit), job.next_keys + key);
        TELQUEL_UNROLL for (int i = 0; i < n.kCount * kAttentionVectors; ++i) {
          const Vec dot = tile.sums[i / kAttentionVectors][i % kAttentionVectors];
          Vec& total = totals[i % kAttentionVectors];
          total = fma(dot < 0 ? Vec{} : dot, splat(job.head_weights[head + i / kAttentionVectors]), total);
        }
      });
    }
    for (int v = 0; v < kAttentionVectors; ++v) store(job.scores + key + v * kLanes, totals[v]);
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
