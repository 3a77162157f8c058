#pragma once

#include "backends/cpu/kernels/key_scores.h"
#include "backends/cpu/kernels/shared_attention.h"

// Attention over one span of keys. Each SIMD lane holds one key while scoring, and one dimension while
// summing values, so every sum runs in a fixed order. A masked key gets the weight zero, which leaves a sum
// unchanged. So a query's result does not depend on the other queries in its tile.

namespace telquel::cpu::TELQUEL_BUILD {

template <class Cache>
class SpanAttention {
  using Math = typename Cache::Math;
  static constexpr int64_t kTileWidth = kAttentionVectors * kLanes;

 public:
  static void load_query(const float* query, int64_t dim, float scale, float* slot) {
    for (int64_t d = 0; d < dim; d += Math::kColumns) {
      float scaled[Math::kColumns];
      for (int i = 0; i < Math::kColumns; i += kLanes)
        store(scaled + i, load_some(query + d + i, dim - d - i) * scale);
      store(slot + d / Math::kColumns * kLanes, Math::from_floats(scaled, Math::kColumns));
    }
  }

  static void attend(const SpanJob& job) {
    const SpanAttention span(job);
    with_count<kQueryTile>(job.count, [&](auto n) { span.score<n.kCount>(); });
    for (int q = 0; q < job.count; ++q) span.weigh(q);
    with_count<kQueryTile>(job.count, [&](auto n) {
      int64_t d = 0;
      for (; d + kTileWidth <= job.padded_dim; d += kTileWidth) span.mix<n.kCount, kAttentionVectors>(d);
      for (; d < job.dim; d += kLanes) span.mix<n.kCount, 1>(d);
    });
  }

 private:
  explicit SpanAttention(const SpanJob& job) : job_(job) {
    for (int q = 0; q < job.count; ++q) {
      if (job.begin[q] >= job.end[q]) continue;
      begin_ = min(begin_, job.begin[q]);
      end_ = max(end_, job.end[q]);
    }
  }

  bool is_last(int64_t page) const { return (page + 1) * kKeysPerPage >= end_; }
  int64_t partial_stride() const { return job_.padded_dim + kPartialExtra; }

  template <int kQueries>
  [[gnu::noinline]] void score() const {
    for (int64_t key = begin_ / kTileWidth * kTileWidth; key < end_; key += kTileWidth) {
      const int64_t page = key / kKeysPerPage;
      const uint32_t* next = is_last(page) ? job_.values[begin_ / kKeysPerPage] : job_.keys[page + 1];
      OuterTile<Cache, kQueries, kAttentionVectors> tile;
      tile.add({job_.queries, job_.padded_dim}, {job_.keys[page] + key % kKeysPerPage, kKeysPerPage}, 0,
               parts(job_.dim, Cache::kPerUnit), next + key % kKeysPerPage);
      tile.write(job_.workspace->scores + key, kSpanKeys);
    }
  }

  // Turns one query's scores into softmax weights, exp(score - highest), and records their total.
  void weigh(int q) const {
    constexpr int64_t kRun = 2 * kLanes;
    const float* scores = job_.workspace->scores + q * kSpanKeys;
    float* weights = job_.workspace->weights + q * kSpanKeys;
    const int64_t begin = job_.begin[q];
    const int64_t end = max(begin, job_.end[q]);
    const auto where_seen = [&](int64_t key, Vec v, Vec otherwise) {
      if (key >= begin && key + kLanes <= end) return v;
      return lane_numbers() + static_cast<uint32_t>(key - begin) < static_cast<uint32_t>(end - begin)
                 ? v
                 : otherwise;
    };

    Vec most[2] = {splat(-kInfinity), splat(-kInfinity)};
    for (int64_t key = begin_ / kRun * kRun; key < end_; key += kRun) {
      TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
        const Vec v = where_seen(key + i * kLanes, load(scores + key + i * kLanes), splat(-kInfinity));
        most[i] = most[i] > v ? most[i] : v;
      }
    }
    const float highest = max_lanes(most[0] > most[1] ? most[0] : most[1]);

    Vec total{};
    for (int64_t key = begin_ / kRun * kRun; key < end_; key += kRun) {
      Vec run[2];
      TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
        run[i] =
            where_seen(key + i * kLanes, exp_nonpositive(load(scores + key + i * kLanes) - highest), Vec{});
      }
      total += run[0] + run[1];
      TELQUEL_UNROLL for (int i = 0; i < kRun; i += Math::kColumns) {
        store(weights + (key + i) / Math::kColumns * kLanes,
              Math::from_floats(reinterpret_cast<const float*>(run) + i, Math::kColumns));
      }
    }
    float* fields = job_.partials + q * partial_stride() + job_.padded_dim;
    fields[kHighestScore] = highest;
    fields[kTotalWeight] = sum_lanes(total);
  }

  template <int kQueries, int kVectors>
  [[gnu::noinline]] void mix(int64_t d) const {
    constexpr int64_t kPageUnits = kKeysPerPage / Cache::kPerUnit;
    OuterTile<Cache, kQueries, kVectors> tile;
    for (int64_t page = begin_ / kKeysPerPage; page * kKeysPerPage < end_; ++page) {
      const int64_t first = max(0, begin_ / Cache::kPerUnit - page * kPageUnits);
      const int64_t end = min(kPageUnits, parts(end_, Cache::kPerUnit) - page * kPageUnits);
      tile.add({job_.workspace->weights + page * kPageUnits * Cache::kFactors, kSpanKeys},
               {job_.values[page] + d, job_.padded_dim}, first, end,
               job_.values[is_last(page) ? page : page + 1] + d);
    }
    tile.write(job_.partials + d, partial_stride());
  }

  const SpanJob& job_;
  int64_t begin_ = kSpanKeys;  // [begin_, end_) covers the keys that any of the queries sees
  int64_t end_ = 0;
};

// Merges a span's partial softmax into the running total of the earlier spans (online softmax).
inline void merge(const float* partial, int64_t padded_dim, float* total) {
  const float* from = partial + padded_dim;
  float* to = total + padded_dim;
  if (from[kTotalWeight] == 0) return;
  if (to[kTotalWeight] == 0) {
    for (int64_t d = 0; d < padded_dim + kLanes; d += kLanes) store(total + d, load(partial + d));
    return;
  }
  const float rise = from[kHighestScore] - to[kHighestScore];
  const float shrink = exp_nonpositive(minus_abs(splat(rise)))[0];
  const float old_share = rise > 0 ? shrink : 1;
  const float new_share = rise > 0 ? 1 : shrink;
  for (int64_t d = 0; d < padded_dim; d += kLanes) {
    store(total + d, fma(load(total + d), splat(old_share), load(partial + d) * new_share));
  }
  to[kTotalWeight] = to[kTotalWeight] * old_share + from[kTotalWeight] * new_share;
  if (rise > 0) to[kHighestScore] = from[kHighestScore];
}

template <class Cache>
constexpr AttentionKernel attention_kernel() {
  return {SpanAttention<Cache>::load_query, SpanAttention<Cache>::attend,
          SharedAttention<Cache>::load_queries, SharedAttention<Cache>::attend, score_keys<Cache>};
}

}  // namespace telquel::cpu::TELQUEL_BUILD
