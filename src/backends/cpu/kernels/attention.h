#pragma once

#include "backends/cpu/kernels/int8_cache.h"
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
  static constexpr int64_t kScaleUnits = kIsInt8<Cache> ? kKeysPerPage : 0;  // at the start of a page

 public:
  // An int16 query takes half of its slot, and its scale is the slot's last float.
  static void load_query(const float* query, int64_t dim, float scale, float* slot) {
    if constexpr (kIsInt8<Cache>) {
      slot[parts(dim, 16) * 16 - 1] =
          scale * quantise_to_int16(query, dim, dim, reinterpret_cast<int16_t*>(slot));
    } else {
      for (int64_t d = 0; d < dim; d += Math::kColumns) {
        float scaled[Math::kColumns];
        for (int i = 0; i < Math::kColumns; i += kLanes)
          store(scaled + i, load_some(query + d + i, dim - d - i) * scale);
        store(slot + d / Math::kColumns * kLanes, Math::from_floats(scaled, Math::kColumns));
      }
    }
  }

  static void attend(const SpanJob& job) {
    SpanAttention span(job);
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
    int64_t upcoming = 0;
    while (job.upcoming[upcoming] != nullptr) ++upcoming;
    const int64_t pages = max(1, parts(end_, kKeysPerPage) - begin_ / kKeysPerPage);
    const int64_t calls = pages * (kKeysPerPage / kTileWidth + job.count + parts(job.dim, kTileWidth));
    units_per_prefetch_ = parts(upcoming * job.head_units, calls * kKeysPerPage) * kKeysPerPage;
  }

  // Prefetches the next few lines of SpanJob::upcoming. All three phases call this at an even pace, so that
  // memory is kept busy during the softmax too.
  TELQUEL_INLINE void prefetch() {
    for (int64_t left = units_per_prefetch_; left > 0 && *upcoming_ != nullptr;) {
      const int64_t count = min(left, job_.head_units - prefetched_units_);
      const uint32_t* first = *upcoming_ + prefetched_units_;
      for (int64_t i = 0; i < count; i += kKeysPerPage) {
        TELQUEL_UNROLL for (int unit = 0; unit < kKeysPerPage; unit += 16)
            __builtin_prefetch(first + i + unit, 0, 2);
      }
      left -= count;
      prefetched_units_ += count;
      if (prefetched_units_ < job_.head_units) continue;
      prefetched_units_ = 0;
      ++upcoming_;
    }
  }

  static Vec scales_of(const uint32_t* const* pages, uint64_t key) {
    return load(pages[key / kKeysPerPage] + key % kKeysPerPage);
  }

  bool is_last(int64_t page) const { return (page + 1) * kKeysPerPage >= end_; }
  int64_t partial_stride() const { return job_.padded_dim + kPartialExtra; }

  template <int kQueries>
  [[gnu::noinline]] void score() {
    for (int64_t key = begin_ / kTileWidth * kTileWidth; key < end_; key += kTileWidth) {
      const int64_t page = key / kKeysPerPage;
      const uint32_t* next = is_last(page) ? job_.values[begin_ / kKeysPerPage] : job_.keys[page + 1];
      OuterTile<Cache, kQueries, kAttentionVectors> tile;
      const int64_t column = kScaleUnits + key % kKeysPerPage;
      prefetch();
      tile.add({job_.queries, job_.padded_dim}, {job_.keys[page] + column, kKeysPerPage}, 0,
               parts(job_.dim, Cache::kPerUnit), next + column);
      if constexpr (kIsInt8<Cache>) {
        TELQUEL_UNROLL for (int i = 0; i < kQueries * kAttentionVectors; ++i) {
          const int q = i / kAttentionVectors, v = i % kAttentionVectors;
          const Vec scales =
              scales_of(job_.keys, key + v * kLanes) * job_.queries[(q + 1) * job_.padded_dim - 1];
          store(job_.workspace->scores + q * kSpanKeys + key + v * kLanes,
                to_floats(tile.sums[q][v]) * scales);
        }
      } else {
        tile.write(job_.workspace->scores + key, kSpanKeys);
      }
    }
  }

  // Turns one query's scores into softmax weights, exp(score - highest), and records their total.
  void weigh(int q) {
    constexpr int64_t kRun = 2 * kLanes;
    float* scores = job_.workspace->scores + q * kSpanKeys;
    float* weights = job_.workspace->weights + q * kSpanKeys;
    const int64_t begin = job_.begin[q];
    const int64_t end = max(begin, job_.end[q]);
    const auto where_seen = [&](int64_t key, Vec v, Vec otherwise) {
      if (key >= begin && key + kLanes <= end) [[likely]]
        return v;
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
      if (key % kKeysPerPage == 0) prefetch();
      Vec run[2];
      TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
        run[i] =
            where_seen(key + i * kLanes, exp_nonpositive(load(scores + key + i * kLanes) - highest), Vec{});
      }
      total += run[0] + run[1];
      if constexpr (kIsInt8<Cache>) {
        TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
          const int64_t at = key + i * kLanes;
          store(scores + at, where_seen(at, run[i] * scales_of(job_.values, at), Vec{}));
        }
      } else {
        TELQUEL_UNROLL for (int i = 0; i < kRun; i += Math::kColumns) {
          store(weights + (key + i) / Math::kColumns * kLanes,
                Math::from_floats(reinterpret_cast<const float*>(run) + i, Math::kColumns));
        }
      }
    }
    if constexpr (kIsInt8<Cache>) {
      const int64_t first = begin_ / kRun * kRun;
      weight_scales_[q] = quantise_to_int16(scores + first, parts(end_, kRun) * kRun - first, kSpanKeys,
                                            reinterpret_cast<int16_t*>(weights) + first);
    }
    float* fields = job_.partials + q * partial_stride() + job_.padded_dim;
    fields[kHighestScore] = highest;
    fields[kTotalWeight] = sum_lanes(total);
  }

  template <int kQueries, int kVectors>
  [[gnu::noinline]] void mix(int64_t d) {
    constexpr int64_t kPageUnits = kKeysPerPage / Cache::kPerUnit;
    OuterTile<Cache, kQueries, kVectors> tile;
    for (int64_t page = begin_ / kKeysPerPage; page * kKeysPerPage < end_; ++page) {
      const int64_t first = max(0, begin_ / Cache::kPerUnit - page * kPageUnits);
      const int64_t end = min(kPageUnits, parts(end_, Cache::kPerUnit) - page * kPageUnits);
      prefetch();
      tile.add({job_.workspace->weights + page * kPageUnits * Cache::kFactors, kSpanKeys},
               {job_.values[page] + kScaleUnits + d, job_.padded_dim}, first, end,
               job_.values[is_last(page) ? page : page + 1] + kScaleUnits + d);
    }
    if constexpr (kIsInt8<Cache>) {
      TELQUEL_UNROLL for (int i = 0; i < kQueries * kVectors; ++i) {
        const int q = i / kVectors, v = i % kVectors;
        store(job_.partials + q * partial_stride() + d + v * kLanes,
              to_floats(tile.sums[q][v]) * weight_scales_[q]);
      }
    } else {
      tile.write(job_.partials + d, partial_stride());
    }
  }

  const SpanJob& job_;
  int64_t begin_ = kSpanKeys;  // [begin_, end_) covers the keys that any of the queries sees
  int64_t end_ = 0;
  float weight_scales_[kQueryTile] = {};  // of each query's int16 softmax weights
  const uint32_t* const* upcoming_ = job_.upcoming;
  int64_t prefetched_units_ = 0;  // of *upcoming_
  int64_t units_per_prefetch_ = 0;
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
