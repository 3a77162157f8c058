#pragma once

#include "backends/cpu/kernels/reader.h"
#include "base/numbers.h"

// Readers for Arm's bf16 dot product. As in quantised_bf16.h, the operands are exact and a scale is applied
// to the sums, so each lane holds 16 neighbouring columns. Sixteen weights are decoded at once, as a vector
// of their low bytes and one of their high bytes.

namespace telquel::cpu::TELQUEL_BUILD {

// Joins the even or the odd bytes of `low` and `high` into eight bf16 values, each staying in its lane.
TELQUEL_INLINE Bits join_bytes(uint8x16_t low, uint8x16_t high, int odd) {
  return reinterpret_cast<Bits>(odd == 0 ? vtrn1q_u8(low, high) : vtrn2q_u8(low, high));
}

struct Bf16Table {
  uint8_t low[32];
  uint8_t high[32];
};

template <class Decode>
consteval Bf16Table make_bf16_table(Decode decode) {
  Bf16Table table{};
  for (int index = 0; index < 32; ++index) {
    const uint16_t bits = float_to_bf16(static_cast<float>(decode(index)));
    table.low[index] = bits & 0xFF;
    table.high[index] = bits >> 8;
  }
  return table;
}

// A normal E4M3 code needs only a shift and a change of exponent bias. The 16 smallest codes, which include
// the subnormals, come from a table instead.
TELQUEL_INLINE Bits e4m3_to_bf16(uint8x16_t codes, int odd) {
  static constexpr Bf16Table kSmallest = make_bf16_table(e4m3_to_float);
  const uint8x16_t magnitudes = codes & 0x7F;
  const uint8x16_t low = vqtbx1q_u8(codes << 4, vld1q_u8(kSmallest.low), magnitudes);
  const uint8x16_t high = vqtbx1q_u8((magnitudes >> 4) + (127 - 7) / 2, vld1q_u8(kSmallest.high), magnitudes);
  return join_bytes(low, vbslq_u8(vdupq_n_u8(0x80), codes, high), odd);
}

struct E4M3InBf16Reader : PlainReader<Bf16Math, 8, 8> {
  struct Order {
    static constexpr int column(int step, int slot) { return step / 2 * 16 + 2 * slot + step % 2; }
  };
  TELQUEL_INLINE static Bits operand(Block block, int step) {
    return e4m3_to_bf16(load<uint8x16_t>(block + step / 2 * 16), step % 2);
  }
};

struct GroupedE4M3InBf16Reader : PlainReader<Bf16Math, 8, 8> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  struct Order {
    static constexpr int column(int step, int slot) {
      return slot / 2 * 16 + step / 2 * 4 + slot % 2 * 2 + step % 2;
    }
  };
  struct Block {
    Bits words[4];
    Vec scale;
  };

  void prepare(const Weights& weights) { groups = lane_groups<Order, 2>(weights.group_shift); }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* /*zeros*/) const {
    Block block{.scale = lookup(load(scales), groups)};
    LaneRuns<4>::read(codes, block.words);
    return block;
  }

  TELQUEL_INLINE static Bits operand(const Block& block, int step) {
    return e4m3_to_bf16(as_bytes(block.words[step / 2]), step % 2);
  }

  Bits groups{};
};

// Reads 4-bit weights through a table of bf16 values. With zero points, the table index is code - zero + 16.
template <bool kZeros>
struct NibbleInBf16Reader : PlainReader<Bf16Math, 8, 4> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  struct Order {
    static constexpr int column(int step, int slot) {
      return slot / 2 * 16 + step / 4 * 8 + slot % 2 * 4 + step % 2 * 2 + step / 2 % 2;
    }
  };
  struct Block {
    Bits words[2];
    Vec scale;
    uint8x16_t offsets;
  };

  static bool reads(const Weights& weights) { return kZeros == (weights.zeros != nullptr); }

  void prepare(const Weights& weights) {
    static constexpr Bf16Table kE2M1 = make_bf16_table([](int i) { return e2m1_to_float(i % 16); });
    static constexpr Bf16Table kIntegers = make_bf16_table([](int i) { return i - (kZeros ? 16 : 8); });
    const Bf16Table& table = weights.type == Codes::kE2M1 ? kE2M1 : kIntegers;
    low = vld1q_u8_x2(table.low);
    high = vld1q_u8_x2(table.high);
    groups = lane_groups<Order, 2>(weights.group_shift);
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* zeros) const {
    Block block{.scale = lookup(load(scales), groups)};
    LaneRuns<2>::read(codes, block.words);
    if constexpr (kZeros) block.offsets = 16 - vqtbl1q_u8(vld1q_u8(zeros), as_bytes(groups * 0x01010101));
    return block;
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const {
    const uint8x16_t bytes = as_bytes(block.words[step / 4]);
    const uint8x16_t nibbles = step / 2 % 2 == 0 ? bytes & 15 : bytes >> 4;
    if constexpr (kZeros) {
      const uint8x16_t index = nibbles + block.offsets;
      return join_bytes(vqtbl2q_u8(low, index), vqtbl2q_u8(high, index), step % 2);
    }
    return join_bytes(vqtbl1q_u8(low.val[0], nibbles), vqtbl1q_u8(high.val[0], nibbles), step % 2);
  }

  uint8x16x2_t low{};
  uint8x16x2_t high{};
  Bits groups{};
};

}  // namespace telquel::cpu::TELQUEL_BUILD
