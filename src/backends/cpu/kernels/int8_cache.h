#pragma once

#include "backends/cpu/kernels/vector.h"

// The arithmetic of attention over an int8 KV cache. The queries and the softmax weights are quantised to
// int16, which is finer than bf16, so the inner loops are exact integer dot products. The keys' scales are
// applied to the scores, and the values' scales to the softmax weights.

namespace telquel::cpu::TELQUEL_BUILD {

// A Cache type for OuterTile.
struct Int8Cache {
  using Sum = Bits;  // int32
  struct Math {
    using Operand = Bits;
    // If `sum` is passed to dot_words() instead, GCC copies each sum to another register in every iteration.
    TELQUEL_INLINE static Bits multiply_add(Bits a, Bits b, Bits sum) {
      return sum + dot_words(a, b, Bits{});
    }
  };
  static constexpr int kPerUnit = 4;
  static constexpr int kFactors = 2;

  TELQUEL_INLINE static Bits operand(const uint32_t* units, int part) {
    using Halves = uint16_t __attribute__((vector_size(sizeof(Bits))));
    using Signed = int16_t __attribute__((vector_size(sizeof(Bits))));
    const auto halves = in_register(load<Halves>(units));
    return reinterpret_cast<Bits>(reinterpret_cast<Signed>(part == 0 ? halves << 8 : halves) >> 8);
  }
};

template <class Cache>
inline constexpr bool kIsInt8 = Cache::kPerUnit == 4;

// Quantises `count` floats to int16 with one scale, which it returns. The scale is not finite if one of the
// floats is not. Whole vectors are written, padded with zeros. The codes leave room for a sum of `terms`
// products with int8 in an int32.
TELQUEL_INLINE float quantise_to_int16(const float* x, int64_t count, int64_t terms, int16_t* codes) {
  using Narrow = uint16_t __attribute__((vector_size(2 * kLanes)));

  const Bits most = largest_magnitudes(x, count);
  uint32_t bits = 0;
  TELQUEL_UNROLL for (int i = 0; i < kLanes; ++i) bits = bits > most[i] ? bits : most[i];
  const auto largest = load<float>(&bits);

  const int64_t largest_code = min(INT16_MAX, INT32_MAX / (127 * terms));
  const Vec factor = splat(static_cast<float>(largest_code) / largest);
  for (int64_t i = 0; i < count; i += kLanes) {
    // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
    const Vec rounded = fma(load_some(x + i, count - i), factor, splat(0x1.8p23F));
    store(codes + i, __builtin_convertvector(as_bits(rounded), Narrow));
  }
  return largest / static_cast<float>(largest_code);
}

}  // namespace telquel::cpu::TELQUEL_BUILD
