#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kLanes = 16;
inline constexpr int kTileTokens = 6;        // times 4 rows: 24 of the 32 registers hold sums
inline constexpr int kAttentionVectors = 4;  // vectors per query in attention's tile of 6 queries

using Vec = float __attribute__((vector_size(64)));
using Bits = uint32_t __attribute__((vector_size(64)));

// Makes the compiler load a vector once, rather than again with each instruction that uses it.
template <class Vector>
inline Vector in_register(Vector v) {
  asm("" : "+v"(v));
  return v;
}

inline Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }

inline __mmask16 first_lanes(int64_t count) { return static_cast<__mmask16>((1U << count) - 1); }
inline Vec load_first(const float* p, int64_t count) { return _mm512_maskz_loadu_ps(first_lanes(count), p); }
inline void store_first(float* p, int64_t count, Vec v) { _mm512_mask_storeu_ps(p, first_lanes(count), v); }

inline Vec load_f16(const std::byte* p) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
}

inline Bits load_u8(const void* p) {
  return reinterpret_cast<Bits>(_mm512_cvtepu8_epi32(_mm_loadu_si128(static_cast<const __m128i*>(p))));
}
inline Bits load_u16(const void* p) {
  return reinterpret_cast<Bits>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(static_cast<const __m256i*>(p))));
}

inline Vec lookup(Vec table, Bits index) {
  return _mm512_permutexvar_ps(reinterpret_cast<__m512i>(index), table);
}

// FP8 is converted to f32 by way of f16, two vectors at a time, of which `half` selects one. The E4M3 results
// are 256 times too small.
inline Vec widen_f16(__m512i pair, int half) {
  return _mm512_cvtph_ps(half == 0 ? _mm512_castsi512_si256(pair) : _mm512_extracti64x4_epi64(pair, 1));
}
inline __m512i load_i8(const std::byte* p) {
  return _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p)));
}
inline Vec widen_e5m2(const std::byte* p, int half) {
  return widen_f16(_mm512_slli_epi16(load_i8(p), 8), half);
}
inline Vec widen_e4m3(const std::byte* p, int half) {
  return widen_f16(_mm512_andnot_si512(_mm512_set1_epi16(0x4000), _mm512_slli_epi16(load_i8(p), 7)), half);
}

// These convert the lowest four bits of each lane to a float.
inline Vec widen_u4(Bits codes) {
  return lookup(Vec{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, codes);
}
inline Vec widen_e2m1(Bits codes) {
  return lookup(Vec{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}, codes);
}

inline float sum_lanes(Vec v) { return _mm512_reduce_add_ps(v); }
inline float max_lanes(Vec v) { return _mm512_reduce_max_ps(v); }

// The sums of four vectors' lanes, each added in the same order.
inline __m128 sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  const __m512 ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
  const __m512 cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
  const __m512 all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
  const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
  return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
}

#ifdef __AVX512BF16__
// Each lane of an operand holds two bf16 values.
inline Vec dot_bf16(Bits a, Bits b, Vec sum) {
  return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}
inline Bits round_to_bf16(Vec first, Vec second) {
  return reinterpret_cast<Bits>(_mm512_cvtne2ps_pbh(second, first));
}
#endif

// Primitives for the integer products. portable.h documents each of them, except for dot_words(), which adds
// each lane's two products of signed 16-bit numbers to that lane's sum.
#define TELQUEL_HAS_WORDS

inline __m512i raw(Bits bits) { return reinterpret_cast<__m512i>(bits); }

inline Bits alternate_lanes(Bits a, Bits b, int odd) {
  const auto first = reinterpret_cast<Vec>(a), second = reinterpret_cast<Vec>(b);
  return reinterpret_cast<Bits>(odd == 0 ? _mm512_shuffle_ps(first, second, 0x88)
                                         : _mm512_shuffle_ps(first, second, 0xDD));
}

inline Bits repeat_16_bytes(const uint8_t* p) {
  return reinterpret_cast<Bits>(_mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))));
}
template <class Address>
[[gnu::always_inline]] inline Bits load_quads(const Address& address) {
  __m512i quads = raw(repeat_16_bytes(reinterpret_cast<const uint8_t*>(address(0))));
  _Pragma("GCC unroll 3") for (int quad = 1; quad < 4; ++quad) {
    quads = _mm512_mask_broadcast_i32x4(quads, static_cast<__mmask16>(15 << 4 * quad),
                                        _mm_loadu_si128(reinterpret_cast<const __m128i*>(address(quad))));
  }
  return reinterpret_cast<Bits>(quads);
}
template <int kPicks>
inline Vec shuffle_quads(Vec a, Vec b) {
  return _mm512_shuffle_ps(a, b, kPicks);
}
inline Bits lookup_bytes(Bits table, Bits index) {
  return reinterpret_cast<Bits>(_mm512_shuffle_epi8(raw(table), raw(index)));
}

#ifdef __AVX512VNNI__
inline constexpr bool kWideByteSums = true;
inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  return reinterpret_cast<Bits>(_mm512_dpbusd_epi32(raw(sums), raw(weights), raw(inputs)));
}
inline Bits total_byte_sums(Bits sums, int16_t times) { return sums * times; }
inline Bits dot_words(Bits weights, Bits inputs, Bits sums) {
  return reinterpret_cast<Bits>(_mm512_dpwssd_epi32(raw(sums), raw(weights), raw(inputs)));
}
#else
inline constexpr bool kWideByteSums = false;
inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  // Without in_register(), the compiler reassociates the additions and runs out of registers.
  return in_register(
      reinterpret_cast<Bits>(_mm512_add_epi16(raw(sums), _mm512_maddubs_epi16(raw(weights), raw(inputs)))));
}
inline Bits total_byte_sums(Bits sums, int16_t times) {
  return reinterpret_cast<Bits>(_mm512_madd_epi16(raw(sums), _mm512_set1_epi16(times)));
}
inline Bits dot_words(Bits weights, Bits inputs, Bits sums) {
  return in_register(sums + reinterpret_cast<Bits>(_mm512_madd_epi16(raw(weights), raw(inputs))));
}
#endif

}  // namespace telquel::cpu::TELQUEL_BUILD
