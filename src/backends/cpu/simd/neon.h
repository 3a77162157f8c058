#pragma once

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

// Armv8.0's vectors, and the extensions that a build's flags turn on.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kLanes = 4;
inline constexpr int kTileTokens = 3;        // times 4 rows; operands and dequantising need registers too
inline constexpr int kAttentionVectors = 4;  // vectors per query in attention's tile of 6 queries

using Vec = float __attribute__((vector_size(16)));
using Bits = uint32_t __attribute__((vector_size(16)));

// On x86 this stops the compiler from reloading a vector. NEON has no memory operands, so here it does
// nothing.
template <class Vector>
inline Vector in_register(Vector v) {
  return v;
}

inline uint8x16_t as_bytes(Bits bits) { return reinterpret_cast<uint8x16_t>(bits); }

inline Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }

inline Vec load_first(const float* p, int64_t count) {
  return Vec{count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

inline void store_first(float* p, int64_t count, Vec v) {
  if (count > 0) p[0] = v[0];
  if (count > 1) p[1] = v[1];
  if (count > 2) p[2] = v[2];
}

inline uint8x8_t load_8_bytes(const void* p) { return vld1_u8(static_cast<const uint8_t*>(p)); }

inline Vec load_f16(const std::byte* p) { return vcvt_f32_f16(vreinterpret_f16_u8(load_8_bytes(p))); }

// Zero-extends four bytes with a table lookup, in which an out-of-range index gives a zero byte.
inline Bits load_u8(const void* p) {
  uint32_t word = 0;
  __builtin_memcpy(&word, p, sizeof word);
  return reinterpret_cast<Bits>(vqtbl1q_u8(as_bytes(Bits{} + word), as_bytes(Bits{0, 1, 2, 3} | 0xFFFFFF00)));
}
inline Bits load_u16(const void* p) { return vmovl_u16(vreinterpret_u16_u8(load_8_bytes(p))); }

inline Vec lookup(Vec table, Bits index) {
  return reinterpret_cast<Vec>(
      vqtbl1q_u8(reinterpret_cast<uint8x16_t>(table), as_bytes(index * 0x04040404 + 0x03020100)));
}

// FP8 is converted to f32 by way of f16, two vectors at a time, of which `half` selects one. The E4M3 results
// are 256 times too small.
inline Vec widen_f16(uint16x8_t pair, int half) {
  const float16x8_t halves = vreinterpretq_f16_u16(pair);
  return half == 0 ? vcvt_f32_f16(vget_low_f16(halves)) : vcvt_high_f32_f16(halves);
}
inline Vec widen_e5m2(const std::byte* p, int half) {
  return widen_f16(vshll_n_u8(load_8_bytes(p), 8), half);
}
inline Vec widen_e4m3(const std::byte* p, int half) {
  const int16x8_t shifted = vshll_n_s8(vreinterpret_s8_u8(load_8_bytes(p)), 7);
  return widen_f16(vbicq_u16(vreinterpretq_u16_s16(shifted), vdupq_n_u16(0x4000)), half);
}

// These convert the lowest four bits of each lane to a float.
inline Vec widen_u4(Bits codes) { return vcvtq_f32_u32(codes & 15); }
inline Vec widen_e2m1(Bits codes) {
  // The lookup puts twice the FP4 value in each lane's top byte, and zeros in the other bytes. The lane is
  // then converted as a fixed-point number.
  const int8x16_t doubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  return vcvtq_n_f32_s32(vreinterpretq_s32_s8(vqtbl1q_s8(doubled, as_bytes(codes << 24 & 0x0F000000))), 25);
}

inline float sum_lanes(Vec v) { return vaddvq_f32(v); }
inline float max_lanes(Vec v) { return vmaxvq_f32(v); }

// The sums of four vectors' lanes, each added in the same order: (0 + 1) + (2 + 3).
inline Vec sum_lanes(Vec a, Vec b, Vec c, Vec d) { return vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)); }

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
// Each lane of an operand holds two bf16 values. BFDOT rounds to odd, which still leaves a sum unchanged when
// zero is added.
inline Vec dot_bf16(Bits a, Bits b, Vec sum) {
  return vbfdotq_f32(sum, vreinterpretq_bf16_u32(a), vreinterpretq_bf16_u32(b));
}
inline Bits round_to_bf16(Vec first, Vec second) {
  return vreinterpretq_u32_bf16(vcvtq_high_bf16_f32(vcvtq_low_bf16_f32(first), second));
}
#endif

inline Bits dot_words(Bits a, Bits b, Bits sums) {
  const int16x8_t x = vreinterpretq_s16_u32(a), y = vreinterpretq_s16_u32(b);
  return sums +
         vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

// Primitives for the int8 products. portable.h documents each of them, but here the weights are signed.

inline Bits alternate_lanes(Bits a, Bits b, int odd) {
  return odd == 0 ? vuzp1q_u32(a, b) : vuzp2q_u32(a, b);
}

inline Bits repeat_16_bytes(const uint8_t* p) { return vreinterpretq_u32_u8(vld1q_u8(p)); }
template <class Address>
inline Bits load_quads(const Address& address) {
  return repeat_16_bytes(reinterpret_cast<const uint8_t*>(address(0)));
}
template <int kPicks>
inline Vec shuffle_quads(Vec a, Vec b) {
  return __builtin_shufflevector(a, b, kPicks & 3, kPicks >> 2 & 3, 4 + (kPicks >> 4 & 3), 4 + (kPicks >> 6));
}
inline Bits lookup_bytes(Bits table, Bits index) {
  return vreinterpretq_u32_u8(vqtbl1q_u8(as_bytes(table), as_bytes(index)));
}

inline constexpr bool kWideByteSums = true;

inline Bits dot_bytes(Bits weights, Bits inputs, Bits sums) {
  const int8x16_t w = vreinterpretq_s8_u32(weights), x = vreinterpretq_s8_u32(inputs);
#ifdef __ARM_FEATURE_DOTPROD
  return vreinterpretq_u32_s32(vdotq_s32(vreinterpretq_s32_u32(sums), w, x));
#else
  // No input is -128, so two products fit in 16 bits.
  const int16x8_t pairs = vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x));
  return vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sums), pairs));
#endif
}
inline Bits total_byte_sums(Bits sums, int16_t times) { return sums * times; }

#ifdef __ARM_FEATURE_MATMUL_INT8
#define TELQUEL_HAS_BYTE_PAIRS
// Adds to lane 2i + j the products of the eight bytes in half i of `weights` and half j of `inputs`.
inline Bits dot_byte_pairs(Bits weights, Bits inputs, Bits sums) {
  return vreinterpretq_u32_s32(
      vmmlaq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(weights), vreinterpretq_s8_u32(inputs)));
}
#endif

}  // namespace telquel::cpu::TELQUEL_BUILD
