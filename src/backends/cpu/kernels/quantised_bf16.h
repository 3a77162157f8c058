#pragma once

#include "backends/cpu/kernels/code_tables.h"
#include "backends/cpu/kernels/reader.h"
#include "base/numbers.h"

// Readers for AVX-512's bf16 dot product. Every FP8 and FP4 value, and every 4-bit integer less its zero
// point, is exact in bf16 and comes from a table in registers. Most scales would not stay exact, so they are
// applied to the sums. For that, a block is transposed until each lane holds columns of one group alone:
// one multiply-add then scales 8 or 16 steps' worth of sums.

namespace telquel::cpu::TELQUEL_BUILD {

TELQUEL_INLINE __m512i load_codes(const std::byte* p, int index) {
  return load<__m512i>(p + index * sizeof(__m512i));
}

struct Fp8Lookup {
  void prepare(const Weights& weights) {
    const Fp8Table& table = fp8_table(weights.type);
    TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
      low[i] = load<__m512i>(table.low + 64 * i);
      high[i] = load<__m512i>(table.high + 64 * i);
    }
  }

  // Converts to bf16 the first eight (half 0) or the last eight (half 1) of every 16 FP8 codes.
  TELQUEL_INLINE Bits widen(__m512i codes, int half) const {
    constexpr int kOrMasked = 0xF8;  // the ternary-logic truth table of a | (b & c)
    const __m512i low_bytes = _mm512_permutex2var_epi8(low[0], codes, low[1]);
    const __m512i high_bytes = _mm512_ternarylogic_epi32(_mm512_permutex2var_epi8(high[0], codes, high[1]),
                                                         codes, _mm512_set1_epi8(-128), kOrMasked);
    return reinterpret_cast<Bits>(half == 0 ? _mm512_unpacklo_epi8(low_bytes, high_bytes)
                                            : _mm512_unpackhi_epi8(low_bytes, high_bytes));
  }

  __m512i low[2];
  __m512i high[2];
};

struct Fp8InBf16Reader : PlainReader<Bf16Math, 2, 8> {
  struct Order {
    static constexpr int column(int step, int slot) { return slot / 8 * 16 + 8 * step + slot % 8; }
  };
  void prepare(const Weights& weights) { table.prepare(weights); }
  TELQUEL_INLINE Bits operand(Block block, int step) const { return table.widen(load_codes(block, 0), step); }

  Fp8Lookup table;
};

// Reads FP8 with group scales. A block is four vectors of 64 codes. open() transposes them so that each
// 32-bit lane receives 16 adjacent columns, two per step, and its sum needs only one scale. Lane 4q + i
// starts at column 64i + 16q.
struct GroupedFp8InBf16Reader : PlainReader<Bf16Math, 8, 8> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  struct Order {
    static constexpr int column(int step, int slot) {
      return slot / 2 % 4 * 64 + slot / 8 * 16 + 2 * step + slot % 2;
    }
  };
  struct Block {
    __m512i parts[4];
    Vec scale;
  };

  void prepare(const Weights& weights) {
    table.prepare(weights);
    groups = lane_groups<Order, 2>(weights.group_shift);
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* /*zeros*/) const {
    const __m512i a = load_codes(codes, 0), b = load_codes(codes, 1), c = load_codes(codes, 2),
                  d = load_codes(codes, 3);
    const __m512i ab[2] = {_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)};
    const __m512i cd[2] = {_mm512_unpacklo_epi16(c, d), _mm512_unpackhi_epi16(c, d)};
    return {{_mm512_unpacklo_epi32(ab[0], cd[0]), _mm512_unpackhi_epi32(ab[0], cd[0]),
             _mm512_unpacklo_epi32(ab[1], cd[1]), _mm512_unpackhi_epi32(ab[1], cd[1])},
            lookup(load(scales), groups)};
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const {
    return table.widen(block.parts[step / 2], step % 2);
  }

  Fp8Lookup table;
  Bits groups;
};

// The column order when each lane holds kWords words of eight 4-bit weights: 32 or 16 adjacent columns.
template <int kWords>
struct LaneOfNibblesOrder {
  static constexpr int column(int step, int slot) {
    return 8 * (LaneRuns<kWords>::first_word(slot / 2) + step / 4) + slot % 2 * 4 + step % 4;
  }
};

template <int kWords, bool kZeros>
struct NibbleInBf16Reader : PlainReader<Bf16Math, 4 * kWords, 4> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  using Order = LaneOfNibblesOrder<kWords>;
  struct Block {
    Bits words[kWords];
    Vec scale;
    __m512i zeros;  // each lane's zero point, repeated in all four bytes
  };

  static bool reads(const Weights& weights) { return kZeros == (weights.zeros != nullptr); }

  void prepare(const Weights& weights) {
    static constexpr NibbleTable kE2M1 = make_nibble_table([](int i) { return e2m1_to_float(i % 16); });
    static constexpr NibbleTable kLessEight = make_nibble_table([](int i) { return i % 16 - 8; });
    static constexpr NibbleTable kSigned = make_nibble_table([](int i) { return i < 16 ? i : i - 32; });
    const NibbleTable& integers = kZeros ? kSigned : kLessEight;
    table = load<__m512i>(weights.type == Codes::kE2M1 ? kE2M1.values : integers.values);
    groups = lane_groups<Order, 2>(weights.group_shift);
    group_bytes = reinterpret_cast<__m512i>(groups * 0x01010101);
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* zeros) const {
    Block block;
    LaneRuns<kWords>::read(codes, block.words);
    block.scale = lookup(load(scales), groups);
    if constexpr (kZeros)
      block.zeros = _mm512_shuffle_epi8(_mm512_broadcast_i32x4(load<__m128i>(zeros)), group_bytes);
    return block;
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const {
    __m512i index = raw(block.words[step / 4]);
    if constexpr (kZeros) {
      if (step % 2 != 0) index = _mm512_srli_epi16(index, 4);
      index = _mm512_sub_epi8(_mm512_and_si512(index, _mm512_set1_epi8(0x0F)), block.zeros);
      if (step % 4 >= 2) index = _mm512_srli_epi16(index, 8);
    } else if (step % 4 != 0) {
      index = _mm512_srli_epi16(index, 4 * (step % 4));
    }
    return reinterpret_cast<Bits>(_mm512_permutexvar_epi16(index, table));
  }

  __m512i table;
  Bits groups;
  __m512i group_bytes;
};

// Reads MXFP4. Its scales are powers of two, so scaled weights are still exact in bf16, and the sums need no
// scaling. The table holds each FP4 value times 2^125, the most that fits. A saturating subtraction then
// lowers the exponent, and leaves zero unchanged. Scales are clamped to [2^-126, 2^125], beyond which the
// weights would not be normal floats anyway.
struct Mxfp4InBf16Reader : PlainReader<Bf16Math, 16, 4> {
  static constexpr bool kHasGroups = true;
  using Order = LaneOfNibblesOrder<4>;
  struct Block {
    Bits words[4];
    __m512i excess;  // what to subtract from the table's exponents
  };

  static bool reads(const Weights& weights) {
    return weights.type == Codes::kE2M1 && weights.scales.type == ScaleType::kE8M0;
  }

  void prepare(const Weights& weights) {
    static constexpr NibbleTable kLargest =
        make_nibble_table([](int i) { return i % 8 == 0 ? 0 : e2m1_to_float(i % 16) * 0x1p125F; });
    table = load<__m512i>(kLargest.values);
    exponents = raw((lane_groups<Order, 2>(weights.group_shift) * 2 + 1) * 0x10001);
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* /*zeros*/) const {
    Block block;
    LaneRuns<4>::read(codes, block.words);
    const __m512i scale = _mm512_permutexvar_epi16(exponents, load<__m512i>(scales));
    block.excess =
        _mm512_min_epu16(_mm512_subs_epu16(_mm512_set1_epi16(252 << 7), scale), _mm512_set1_epi16(251 << 7));
    return block;
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const {
    const __m512i largest = _mm512_permutexvar_epi16(raw(block.words[step / 4] >> step % 4 * 4), table);
    return reinterpret_cast<Bits>(_mm512_subs_epu16(largest, block.excess));
  }

  __m512i table;
  __m512i exponents;  // for each bf16, the index of the upper half of its group's f32 scale
};

}  // namespace telquel::cpu::TELQUEL_BUILD
