#pragma once

#include "backends/cpu/kernels/vector.h"

// The innermost loop of every kind of attention: an outer product of a few broadcast scalars and a few
// vectors, accumulated in registers.

namespace telquel::cpu::TELQUEL_BUILD {

// A Cache type describes how to multiply a 32-bit unit of a KV page, which holds kPerUnit numbers. The other
// operand, a query or a softmax weight, is called a factor, and takes kFactors 32-bit words for each unit.
struct F32Cache {
  using Sum = Vec;
  using Math = F32Math;
  static constexpr int kPerUnit = 1;
  static constexpr int kFactors = 1;
  TELQUEL_INLINE static Vec operand(const uint32_t* units, int /*part*/) { return load(units); }
};

#ifdef TELQUEL_HAS_BF16
struct Bf16Cache {
  using Sum = Vec;
  using Math = Bf16Math;
  static constexpr int kPerUnit = 2;
  static constexpr int kFactors = 1;
  TELQUEL_INLINE static Bits operand(const uint32_t* units, int /*part*/) { return load<Bits>(units); }
};
#else
struct Bf16Cache {
  using Sum = Vec;
  using Math = F32Math;
  static constexpr int kPerUnit = 2;
  static constexpr int kFactors = 2;
  TELQUEL_INLINE static Vec operand(const uint32_t* units, int part) {
    return widen_bf16(load<Bits>(units), part);
  }
};
#endif

template <class Cache, int kQueries, int kVectors, bool kPrefetches = true>
struct OuterTile {
  using Operand = typename Cache::Math::Operand;
  typename Cache::Sum sums[kQueries][kVectors] = {};

  // Adds factors[q][u] * units[u][lanes] for u in [first, end), and prefetches the same part of `next`.
  // A query's factors are `step` apart.
  TELQUEL_INLINE void add(Strided<const float> factors, Strided<const uint32_t> units, int64_t first,
                          int64_t end, const uint32_t* next, int64_t step = 1) {
    for (int64_t u = first; u < end; ++u) {
      TELQUEL_UNROLL for (int i = 0; i < kVectors * kLanes; i += 16) {
        if constexpr (kPrefetches) __builtin_prefetch(next + u * units.stride + i, 0, 2);
      }
      TELQUEL_UNROLL for (int part = 0; part < Cache::kFactors; ++part) {
        Operand row[kVectors];
        TELQUEL_UNROLL for (int v = 0; v < kVectors; ++v) {
          row[v] = Cache::operand(units.data + u * units.stride + v * kLanes, part);
        }
        TELQUEL_UNROLL for (int q = 0; q < kQueries; ++q) {
          const auto word =
              load<uint32_t>(factors.data + q * factors.stride + (u * Cache::kFactors + part) * step);
          const auto factor = reinterpret_cast<Operand>(Bits{} + word);
          TELQUEL_UNROLL for (int v = 0; v < kVectors; ++v) sums[q][v] =
              Cache::Math::multiply_add(row[v], factor, sums[q][v]);
        }
      }
    }
  }

  TELQUEL_INLINE void write(float* out, int64_t stride) const {
    TELQUEL_UNROLL for (int q = 0; q < kQueries; ++q) {
      TELQUEL_UNROLL for (int v = 0; v < kVectors; ++v) store(out + q * stride + v * kLanes, sums[q][v]);
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
