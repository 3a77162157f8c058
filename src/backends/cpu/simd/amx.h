#pragma once

#include <immintrin.h>

#include <cstddef>
#include <cstdint>

#include "backends/cpu/simd/amx_types.h"

// The tile instructions, and the AVX-512 instructions that the kernels in kernels/amx/ cannot spell with
// vector operators. The tests replace this file, and nothing else of those kernels, with plain code.

namespace telquel::cpu::TELQUEL_BUILD {

// These are assembly because GCC's intrinsics take no template argument as a register's number, and do not
// tell the compiler which memory they read.

inline void configure_tiles(const TileConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
inline void release_tiles() { asm volatile("tilerelease"); }

template <int kTile>
inline void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "n"(kTile));
}

template <int kTile>
inline void load_tile(const void* p, int64_t stride) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "n"(kTile), "r"(p), "r"(stride) : "memory");
}

// Like load_tile(), with a hint that the data is not worth keeping in the L1 cache.
template <int kTile>
inline void load_tile_once(const void* p, int64_t stride) {
  asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" : : "n"(kTile), "r"(p), "r"(stride) : "memory");
}

template <int kTile>
inline void store_tile(void* p, int64_t stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "n"(kTile), "r"(p), "r"(stride) : "memory");
}

// C[m][n] += the sum over k of A[m][k] . B[k][n], where an element of A or B is a 32-bit word that holds two
// bf16 values or four signed bytes. C holds f32 or int32.
template <int kC, int kA, int kB>
inline void multiply_bf16_tiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kC), "n"(kA), "n"(kB));
}

template <int kC, int kA, int kB>
inline void multiply_int8_tiles() {
  asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kC), "n"(kA), "n"(kB));
}

template <class Line>
inline __m512i raw_line(Line line) {
  return reinterpret_cast<__m512i>(line);
}

inline Floats fused_multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

// Joins 16 bytes from each of p, p + stride, p + 2 * stride and p + 3 * stride.
inline Words load_quarters(const std::byte* p, int64_t stride) {
  const auto part = [&](int i) { return _mm_loadu_si128(reinterpret_cast<const __m128i*>(p + i * stride)); };
  const __m512i half = _mm512_inserti32x4(_mm512_castsi128_si512(part(0)), part(1), 1);
  return reinterpret_cast<Words>(_mm512_inserti32x4(_mm512_inserti32x4(half, part(2), 2), part(3), 3));
}

// Loads each lane from its own offset, in bytes.
inline Words gather_words(const void* p, Words offsets) {
  return reinterpret_cast<Words>(_mm512_i32gather_epi32(raw_line(offsets), p, 1));
}

// Indexes 32 entries by the low five bits of each 16-bit element.
inline Halves permute_halves(Halves table, Halves index) {
  return reinterpret_cast<Halves>(_mm512_permutexvar_epi16(raw_line(index), raw_line(table)));
}

// Indexes the 128 entries of `first` and `second` by the low seven bits of each byte.
inline Bytes permute_bytes(Bytes first, Bytes second, Bytes index) {
  return reinterpret_cast<Bytes>(
      _mm512_permutex2var_epi8(raw_line(first), raw_line(index), raw_line(second)));
}

inline Halves subtract_saturating(Halves a, Halves b) {
  return reinterpret_cast<Halves>(_mm512_subs_epu16(raw_line(a), raw_line(b)));
}

// Rounds 32 floats to the nearest bf16, ties to even. Subnormals become zero.
inline Halves round_line_to_bf16(Floats first, Floats second) {
  return reinterpret_cast<Halves>(_mm512_cvtne2ps_pbh(second, first));
}

// Converts the f16 in the low half of each lane.
inline Floats widen_low_f16(Words words) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(raw_line(words))); }

}  // namespace telquel::cpu::TELQUEL_BUILD
