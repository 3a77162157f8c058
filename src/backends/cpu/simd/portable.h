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

template <class Vector>
inline Vector in_register(Vector v) {
  return v;
}

// Not actually fused, so it rounds twice: a true FMA might have to be emulated in software.
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

inline Vec load_first(const float* p, int64_t count) {
  Vec v{};
  for (int i = 0; i < count; ++i) v[i] = p[i];
  return v;
}

inline void store_first(float* p, int64_t count, Vec v) {
  for (int i = 0; i < count; ++i) p[i] = v[i];
}

inline Bits load_u8(const void* p) {
  using Narrow = uint8_t __attribute__((vector_size(4)));
  return __builtin_convertvector(load_unaligned<Narrow>(static_cast<const std::byte*>(p)), Bits);
}

inline Bits load_u16(const void* p) {
  using Narrow = uint16_t __attribute__((vector_size(8)));
  return __builtin_convertvector(load_unaligned<Narrow>(static_cast<const std::byte*>(p)), Bits);
}

inline Vec lookup(Vec table, Bits index) {
  return Vec{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

inline Vec widen_f16(Bits halves) {
  const Bits fields = (halves & 0x7FFF) << 13;
  const Bits normal = fields + ((127 - 15) << 23);
  // Converts an f16 subnormal by giving it an implicit leading one, and then subtracting that one's value.
  const auto subnormal = reinterpret_cast<Bits>(reinterpret_cast<Vec>(normal + (1 << 23)) - 0x1p-14F);
  const Bits finite = fields < (1 << 23) ? subnormal : normal;
  return reinterpret_cast<Vec>((fields >= (31 << 23) ? fields | 0x7F800000 : finite) | (halves & 0x8000)
                                                                                           << 16);
}

inline Vec load_f16(const std::byte* p) { return widen_f16(load_u16(p)); }

// These convert FP8 to f32. `p` has two vectors' worth of codes, of which `half` selects one. The E4M3
// results are 256 times too small.
inline Vec widen_e5m2(const std::byte* p, int half) { return widen_f16(load_u8(p + half * kLanes) << 8); }
inline Vec widen_e4m3(const std::byte* p, int half) {
  const Bits codes = load_u8(p + half * kLanes);
  return widen_f16((codes & 0x80) << 8 | (codes & 0x7F) << 7);
}

// These convert the lowest four bits of each lane to a float.
inline Vec widen_u4(Bits codes) { return reinterpret_cast<Vec>((codes & 15) | 0x4B000000) - 0x1p23F; }
inline Vec widen_e2m1(Bits codes) { return widen_f16((codes & 8) << 12 | (codes & 7) << 9) * 0x1p14F; }

inline float sum_lanes(Vec v) { return (v[0] + v[2]) + (v[1] + v[3]); }

inline float max_lanes(Vec v) {
  float most = v[0];
  for (int i = 1; i < kLanes; ++i) most = v[i] > most ? v[i] : most;
  return most;
}

inline Vec sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  return Vec{sum_lanes(a), sum_lanes(b), sum_lanes(c), sum_lanes(d)};
}

// Adds to each lane of `sums` the products of that lane's two int16 in `a` and in `b`.
inline Bits dot_words(Bits a, Bits b, Bits sums) {
  using Signed = int32_t __attribute__((vector_size(16)));
  const auto high = [](Bits v) { return reinterpret_cast<Bits>(reinterpret_cast<Signed>(v) >> 16); };
  return sums + high(a << 16) * high(b << 16) + high(a) * high(b);
}

// Primitives for the int8 products.

// Within every four lanes, returns a0 a2 b0 b2, or with `odd`, a1 a3 b1 b3.
inline Bits alternate_lanes(Bits a, Bits b, int odd) {
  return odd == 0 ? __builtin_shufflevector(a, b, 0, 2, 4, 6) : __builtin_shufflevector(a, b, 1, 3, 5, 7);
}

inline Bits repeat_16_bytes(const uint8_t* p) {
  return load_unaligned<Bits>(reinterpret_cast<const std::byte*>(p));
}

// Loads lanes 4q to 4q + 3, which are called a quad, from address(q).
template <class Address>
inline Bits load_quads(const Address& address) {
  return repeat_16_bytes(reinterpret_cast<const uint8_t*>(address(0)));
}

// Within each quad, picks two lanes of `a` and then two of `b`, each by two bits of kPicks.
template <int kPicks>
inline Vec shuffle_quads(Vec a, Vec b) {
  return __builtin_shufflevector(a, b, kPicks & 3, kPicks >> 2 & 3, 4 + (kPicks >> 4 & 3), 4 + (kPicks >> 6));
}

// Replaces each byte of `index`, which must be below 16, by that byte of `table`. In wider vectors, `table`
// has 16 bytes for each quad.
inline Bits lookup_bytes(Bits table, Bits index) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  auto bytes = reinterpret_cast<Bytes>(index);
  for (int i = 0; i < 16; ++i) bytes[i] = reinterpret_cast<Bytes>(table)[bytes[i]];
  return reinterpret_cast<Bits>(bytes);
}

// dot_bytes() adds each lane's four products of an unsigned weight and a signed input to that lane's
// accumulator, and total_byte_sums() turns the accumulator into one integer and multiplies it by `times`.
// With kWideByteSums, a lane has one 32-bit accumulator. Otherwise it has two 16-bit accumulators that wrap
// around, each for two of the products, and the weights must be below 128.
inline constexpr bool kWideByteSums = false;

inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  using Halves = uint16_t __attribute__((vector_size(16)));
  using SignedHalves = int16_t __attribute__((vector_size(16)));
  const auto high_bytes = [](Halves v) {
    return reinterpret_cast<Halves>(reinterpret_cast<SignedHalves>(v) >> 8);
  };
  const auto w = reinterpret_cast<Halves>(weights), x = reinterpret_cast<Halves>(inputs);
  return reinterpret_cast<Bits>(reinterpret_cast<Halves>(sums) + (w & 0xFF) * high_bytes(x << 8) +
                                (w >> 8) * high_bytes(x));
}

inline Bits total_byte_sums(Bits sums, int16_t times) {
  using Signed = int32_t __attribute__((vector_size(16)));
  return reinterpret_cast<Bits>((reinterpret_cast<Signed>(sums << 16) >> 16) +
                                (reinterpret_cast<Signed>(sums) >> 16)) *
         times;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
