#pragma once

#include "backends/cpu/kernels/vector.h"

namespace telquel::cpu::TELQUEL_BUILD {

// The memory bandwidth benchmark. It reads four streams at once, to keep more cache misses in flight.
inline float read_memory(const std::byte* data, int64_t bytes) {
  constexpr int kStreams = 4;
  const int64_t length = bytes / kStreams / kCacheLine * kCacheLine;
  Bits seen[kStreams] = {};
  for (int64_t offset = 0; offset < length; offset += kCacheLine) {
    TELQUEL_UNROLL for (int s = 0; s < kStreams; ++s) {
      __builtin_prefetch(data + s * length + offset + 2048, 0, 2);
      seen[s] ^= load<Bits>(data + s * length + offset);
    }
  }
  return sum_lanes(as_floats(seen[0] ^ seen[1] ^ seen[2] ^ seen[3]));
}

template <class Math>
int64_t multiply_add_peak(int64_t rounds) {
  constexpr int kChains = 4 * kTileTokens;
  const volatile float seed = 0.001234567F;  // volatile, so that none of the work can be folded away
  const auto operand = reinterpret_cast<typename Math::Operand>(splat(seed));
  Vec sums[kChains];
  TELQUEL_UNROLL for (Vec& sum : sums) sum = splat(seed);
  for (int64_t round = 0; round < rounds; ++round) {
    TELQUEL_UNROLL for (Vec& sum : sums) sum = Math::multiply_add(operand, operand, sum);
  }
  [[maybe_unused]] volatile float sink = 0;
  TELQUEL_UNROLL for (const Vec& sum : sums) sink = sum_lanes(sum);
  return rounds * kChains * Math::kColumns * 2;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
