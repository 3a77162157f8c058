#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kLanes = 8;
inline constexpr int kTileTokens = 3;        // times 4 rows: 12 of the 16 registers hold sums
inline constexpr int kAttentionVectors = 2;  // vectors per query in attention's tile of 6 queries

using Vec = float __attribute__((vector_size(32)));
using Bits = uint32_t __attribute__((vector_size(32)));

// Makes the compiler load a vector once, rather than again with each instruction that uses it.
template <class Vector>
inline Vector in_register(Vector v) {
  asm("" : "+v"(v));
  return v;
}

inline Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }

inline __m256i first_lanes(int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
inline Vec load_first(const float* p, int64_t count) { return _mm256_maskload_ps(p, first_lanes(count)); }
inline void store_first(float* p, int64_t count, Vec v) { _mm256_maskstore_ps(p, first_lanes(count), v); }

inline Vec load_f16(const std::byte* p) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}

inline Bits load_u8(const void* p) { return reinterpret_cast<Bits>(_mm256_cvtepu8_epi32(_mm_loadu_si64(p))); }
inline Bits load_u16(const void* p) {
  return reinterpret_cast<Bits>(_mm256_cvtepu16_epi32(_mm_loadu_si128(static_cast<const __m128i*>(p))));
}

inline Vec lookup(Vec table, Bits index) {
  return _mm256_permutevar8x32_ps(table, reinterpret_cast<__m256i>(index));
}

// FP8 is converted to f32 by way of f16, two vectors at a time, of which `half` selects one. The E4M3 results
// are 256 times too small.
inline Vec widen_f16(__m256i pair, int half) {
  return _mm256_cvtph_ps(half == 0 ? _mm256_castsi256_si128(pair) : _mm256_extracti128_si256(pair, 1));
}
inline __m256i load_i8(const std::byte* p) {
  return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p)));
}
inline Vec widen_e5m2(const std::byte* p, int half) {
  return widen_f16(_mm256_slli_epi16(load_i8(p), 8), half);
}
inline Vec widen_e4m3(const std::byte* p, int half) {
  return widen_f16(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), _mm256_slli_epi16(load_i8(p), 7)), half);
}

// These convert the lowest four bits of each lane to a float.
inline Vec widen_u4(Bits codes) { return _mm256_cvtepi32_ps(reinterpret_cast<__m256i>(codes & 15)); }
inline Vec widen_e2m1(Bits codes) {
  // XORing the code into the top four bits sets the sign, but also flips three exponent bits. The table's
  // entries are XORed with those three bits beforehand, so that the flips cancel.
  const Bits magnitudes =
      reinterpret_cast<Bits>(Vec{0, 0.5, 1, 1.5, 2, 3, 4, 6}) ^ Bits { 0, 1, 2, 3, 4, 5, 6, 7 } << 28;
  return reinterpret_cast<Vec>(reinterpret_cast<Bits>(lookup(reinterpret_cast<Vec>(magnitudes), codes)) ^
                               codes << 28);
}

inline float sum_lanes(Vec v) {
  __m128 sum = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1);
  sum += _mm_movehl_ps(sum, sum);
  return sum[0] + sum[1];
}

inline float max_lanes(Vec v) {
  __m128 most = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
  most = _mm_max_ps(most, _mm_movehl_ps(most, most));
  return most[0] > most[1] ? most[0] : most[1];
}

// The sums of four vectors' lanes, each added in the same order.
inline __m128 sum_lanes(Vec a, Vec b, Vec c, Vec d) {
  const __m256 ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
  const __m256 cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
  const __m256 all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
  return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
}

// Primitives for the integer products. portable.h documents each of them, except for dot_words(), which adds
// each lane's two products of signed 16-bit numbers to that lane's sum.
#define TELQUEL_HAS_WORDS

inline __m256i raw(Bits bits) { return reinterpret_cast<__m256i>(bits); }

inline Bits alternate_lanes(Bits a, Bits b, int odd) {
  const auto first = reinterpret_cast<Vec>(a), second = reinterpret_cast<Vec>(b);
  return reinterpret_cast<Bits>(odd == 0 ? _mm256_shuffle_ps(first, second, 0x88)
                                         : _mm256_shuffle_ps(first, second, 0xDD));
}

inline Bits repeat_16_bytes(const uint8_t* p) {
  return reinterpret_cast<Bits>(
      _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))));
}
template <class Address>
[[gnu::always_inline]] inline Bits load_quads(const Address& address) {
  const std::byte *first = address(0), *second = address(1);
  if (__builtin_constant_p(second - first) && second == first)
    return repeat_16_bytes(reinterpret_cast<const uint8_t*>(first));
  return reinterpret_cast<Bits>(
      _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(second), reinterpret_cast<const __m128i*>(first)));
}
template <int kPicks>
inline Vec shuffle_quads(Vec a, Vec b) {
  return _mm256_shuffle_ps(a, b, kPicks);
}
inline Bits lookup_bytes(Bits table, Bits index) {
  return reinterpret_cast<Bits>(_mm256_shuffle_epi8(raw(table), raw(index)));
}

#ifdef __AVXVNNI__
inline constexpr bool kWideByteSums = true;
inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  return reinterpret_cast<Bits>(_mm256_dpbusd_avx_epi32(raw(sums), raw(weights), raw(inputs)));
}
inline Bits total_byte_sums(Bits sums, int16_t times) { return sums * times; }
inline Bits dot_words(Bits weights, Bits inputs, Bits sums) {
  return reinterpret_cast<Bits>(_mm256_dpwssd_avx_epi32(raw(sums), raw(weights), raw(inputs)));
}
#else
inline constexpr bool kWideByteSums = false;
inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  // Without in_register(), the compiler reassociates the additions and runs out of registers.
  return in_register(
      reinterpret_cast<Bits>(_mm256_add_epi16(raw(sums), _mm256_maddubs_epi16(raw(weights), raw(inputs)))));
}
inline Bits total_byte_sums(Bits sums, int16_t times) {
  return reinterpret_cast<Bits>(_mm256_madd_epi16(raw(sums), _mm256_set1_epi16(times)));
}
inline Bits dot_words(Bits weights, Bits inputs, Bits sums) {
  return in_register(sums + reinterpret_cast<Bits>(_mm256_madd_epi16(raw(weights), raw(inputs))));
}
#endif

}  // namespace telquel::cpu::TELQUEL_BUILD
