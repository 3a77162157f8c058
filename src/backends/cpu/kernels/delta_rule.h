#pragma once

#include "backends/cpu/kernels/vector.h"

// The gated delta rule. Each SIMD lane holds one column of a head's state S, so Sᵀ · k and Sᵀ · q are each
// one chain of multiply-adds down the rows, in the same order for every token.
//
// A strip of columns is stored as [key_dim][columns], and stays in the first-level cache while all the tokens
// pass over it. Each token takes one pass, which updates the strip and multiplies it by both this token's
// query and the next token's key.

namespace telquel::cpu::TELQUEL_BUILD {

// A row of a strip fills at least one cache line, and has enough independent sums to hide the latency of a
// multiply-add.
inline constexpr int kStripVectors = kLanes == 4 ? 4 : 2;
inline constexpr int64_t kStripColumns = kStripVectors * kLanes;

// kWhole says that the strip has all kStripColumns. Only the last strip of a head can have fewer.
template <bool kWhole>
class DeltaStrip {
 public:
  // Runs all of the job's tokens. The job's columns must be those of a single strip.
  [[gnu::noinline]] static void run(const DeltaJob& job) {
    DeltaStrip strip(job);
    strip.recall_first();
    for (int64_t token = 0; token + 1 < job.tokens; ++token) strip.update<false>(token);
    strip.update<true>(job.tokens - 1);
  }

 private:
  explicit DeltaStrip(const DeltaJob& job) : job_(job), columns_(kWhole ? kStripColumns : job.columns) {}

  int64_t columns() const { return kWhole ? kStripColumns : columns_; }
  TELQUEL_INLINE Vec read(const float* row, int v) const {
    return load_some(row + v * kLanes, columns() - v * kLanes);
  }
  TELQUEL_INLINE void write(float* row, int v, Vec value) const {
    if (v * kLanes < columns()) store_some(row + v * kLanes, columns() - v * kLanes, value);
  }
  TELQUEL_INLINE static void prefetch(const float* row) {
    TELQUEL_UNROLL for (int i = 0; i < kStripColumns; i += kCacheLine / 4) __builtin_prefetch(row + i, 0, 2);
  }

  TELQUEL_INLINE void recall_first() {
    const float* key = job_.inputs.data + job_.key_dim;
    for (int64_t i = 0; i < job_.key_dim; ++i) {
      TELQUEL_UNROLL for (int v = 0; v < kStripVectors; ++v) recalled_[v] =
          fma(read(job_.from + i * columns(), v), splat(key[i]), recalled_[v]);
    }
  }

  // Applies one token to the strip. The last token has no next key to multiply, and prefetches the next strip
  // instead, since loading the state is the bottleneck in decoding.
  template <bool kIsLast>
  TELQUEL_INLINE void update(int64_t token) {
    const int64_t key_dim = job_.key_dim;
    const float* query = job_.inputs.data + token * job_.inputs.stride;
    const float* key = query + key_dim;
    const float* next_key = key + job_.inputs.stride;
    const float* gates = job_.gates + token * job_.inputs.stride;
    const float* value = job_.values.data + token * job_.values.stride;
    const float* from = token == 0 ? job_.from : job_.to;
    const float* upcoming = job_.upcoming;
    float* to = job_.to;
    float* out = job_.out.data + token * job_.out.stride;
    if constexpr (!kIsLast) {
      constexpr int64_t kTokensAhead = 4;
      prefetch(value + kTokensAhead * job_.values.stride);
      prefetch(out + kTokensAhead * job_.out.stride);
    }

    const Vec decay = splat(gates[kDecay]);
    Vec delta[kStripVectors];
    Vec sums[kStripVectors];
    Vec recalled[kStripVectors];
    TELQUEL_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      delta[v] = (read(value, v) - decay * recalled_[v]) * gates[kBeta];
      sums[v] = recalled[v] = Vec{};
    }
    _Pragma("GCC unroll 2") for (int64_t i = 0; i < key_dim; ++i) {
      const Vec k = splat(key[i]);
      const Vec q = splat(query[i]);
      const Vec next = kIsLast ? Vec{} : splat(next_key[i]);
      if constexpr (kIsLast) prefetch(upcoming + i * columns());
      TELQUEL_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vec state = fma(k, delta[v], read(from + i * columns(), v) * decay);
        write(to + i * columns(), v, state);
        sums[v] = fma(state, q, sums[v]);
        if constexpr (!kIsLast) recalled[v] = fma(state, next, recalled[v]);
      }
    }
    TELQUEL_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      write(out, v, sums[v]);
      recalled_[v] = recalled[v];
    }
  }

  const DeltaJob& job_;
  int64_t columns_;
  Vec recalled_[kStripVectors] = {};  // Sᵀ · k for the next token, before that token decays S
};

inline void delta_rule(const DeltaJob& job) {
  for (int64_t first = 0; first < job.columns; first += kStripColumns) {
    DeltaJob strip = job;
    strip.columns = min(kStripColumns, job.columns - first);
    strip.from += first * job.key_dim;
    strip.to += first * job.key_dim;
    strip.values.data += first;
    strip.out.data += first;
    if (first + kStripColumns < job.columns) strip.upcoming = strip.from + kStripColumns * job.key_dim;
    strip.columns == kStripColumns ? DeltaStrip<true>::run(strip) : DeltaStrip<false>::run(strip);
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
