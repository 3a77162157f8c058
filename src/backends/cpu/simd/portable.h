#pragma once

#include <cstddef>
#include <cstdint>

#include "base/numbers.h"

// The compiler lowers these four-lane vectors to whatever the target always has, such as SSE2 or NEON.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kLanes = 4;
inline constexpr int kTileTokens = 2;
inline constexpr int kAttentionVectors = 2;

using Vec = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

// Rounded twice, since a fused one may have to be emulated.
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

inline Vec load_first(const float* p, int64_t count) {
  Vec v{};
  for (int i = 0; i < count; ++i) v[i] = p[i];
  return v;
}

inline void store_first(float* p, int64_t count, Vec v) {
  for (int i = 0; i < count; ++i) p[i] = v[i];
}

inline Vec load_f16(const std::byte* p) {
  Vec v{};
  for (int i = 0; i < kLanes; ++i) v[i] = f16_to_float(load_unaligned<uint16_t>(p + 2 * i));
  return v;
}

inline float sum_lanes(Vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

inline float max_lanes(Vec v) {
  float most = v[0];
  for (int i = 1; i < kLanes; ++i) most = v[i] > most ? v[i] : most;
  return most;
}

inline Vec sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  return Vec{sum_lanes(a), sum_lanes(b), sum_lanes(c), sum_lanes(d)};
}

}  // namespace telquel::cpu::TELQUEL_BUILD
