#pragma once

#include "backends/cpu/kernels/matmul.h"

// Matrix products on int8 dot-product instructions. A block is transposed until each lane holds a *run* of 16
// or 32 adjacent columns, all of one group. The input is quantised to int8 with a scale for each run, and the
// weights are exact, so a run's sum is an exact integer. That sum is then multiplied by both scales.

namespace telquel::cpu::TELQUEL_BUILD {

#ifdef TELQUEL_SIMD_NEON
inline constexpr uint32_t kByteOffset = 0;  // Arm's instructions take signed weights
#else
inline constexpr uint32_t kByteOffset = 128;
#endif

// Adding this to a float rounds it to an integer, and leaves that integer in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F;

// Most instructions need unsigned weights, so an operand holds each weight plus kOffset. To cancel the
// offset, each sum starts from -kOffset times the sum of its inputs.
template <uint32_t kOffset>
struct Int8Math {
  using Operand = Bits;
  using Input = Bits;
  static constexpr const char* kName = "int8";
  static constexpr int kColumns = 4 * kLanes;
  static constexpr int kExtraInputs = 2;
  static constexpr uint32_t kOffsets = kOffset * 0x01010101;

  TELQUEL_INLINE static Bits start(const Bits* extra) { return *extra; }
  TELQUEL_INLINE static Bits multiply_add(Bits weights, Bits inputs, Bits sums) {
    return dot_bytes(weights, inputs, sums);
  }
  TELQUEL_INLINE static Vec add_scaled(Bits sums, Vec scale, const Bits* extra, Vec total) {
    return fma(to_floats(total_byte_sums(sums, 1)) * scale, in_register(as_floats(*extra)), total);
  }

  // Quantises one block of input to int8, given each lane's `largest` magnitude. `x` is [step][byte of the
  // lane][lane].
  template <int kSteps>
  static void quantise(const float* x, Bits largest, Strided<Bits> out) {
    const Vec inverse = 127 / as_floats(largest);
    Bits start{};
    for (int step = 0; step < kSteps; ++step) {
      Bits codes{}, negated{};
      TELQUEL_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const Bits rounded = as_bits(fma(load(x + (4 * step + byte) * kLanes), inverse, splat(kRounder)));
        codes |= (rounded & 0xFF) << 8 * byte;
        negated |= (-rounded & 0xFF) << 8 * byte;
      }
      out.data[step * out.stride] = codes;
      start = dot_bytes(Bits{} + kOffsets, negated, start);
    }
    out.data[kSteps * out.stride] = start;
    out.data[(kSteps + 1) * out.stride] = as_bits(as_floats(largest) / 127);
  }
};

// Twice the value of each FP4 code, plus 16.
inline constexpr uint8_t kDoubledE2M1[] = {16, 17, 18, 19, 20, 22, 24, 28, 16, 15, 14, 13, 12, 10, 8, 4};

template <int kWords>
struct NibbleRunOrder {
  static constexpr int column(int step, int slot) {
    return 8 * (LaneRuns<kWords>::first_word(slot / 4) + step / 2) + slot % 4 * 2 + step % 2;
  }
};

// Reads 4-bit weights as int8. Without zero points, a table gives twice each weight, which is an integer for
// FP4 too. No magnitude exceeds 16, so a sum of 16 products fits the 16-bit accumulators of builds without
// kWideByteSums.
template <int kWords, bool kZeros, template <uint32_t> class MathOf = Int8Math>
struct NibbleInInt8Reader : PlainReader<MathOf<16>, 2 * kWords, 4> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  static constexpr float kUnit = kZeros ? 1 : 0.5;
  using Order = NibbleRunOrder<kWords>;
  struct Block {
    Bits words[kWords];
    Vec scale;
    Bits offsets;  // 16 minus each lane's zero point, repeated in all four bytes
  };

  static bool reads(const Weights& weights) { return kZeros == (weights.zeros != nullptr); }

  void prepare(const Weights& weights) {
    static constexpr uint8_t kLessEight[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    table = repeat_16_bytes(weights.type == Codes::kE2M1 ? kDoubledE2M1 : kLessEight);
    groups = lane_groups<Order, 4>(weights.group_shift);
    group_bytes = groups * 0x01010101;
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* zeros) const {
    Block block;
    LaneRuns<kWords>::read(codes, block.words);
    block.scale = lookup(load(scales), groups);
    if constexpr (kZeros)
      block.offsets = Int8Math<16>::kOffsets - lookup_bytes(repeat_16_bytes(zeros), group_bytes);
    return block;
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const {
    const Bits nibbles = block.words[step / 2] >> (step % 2 * 4) & 0x0F0F0F0F;
    if constexpr (kZeros) return nibbles + block.offsets;
    return lookup_bytes(table, nibbles);
  }

  Bits table{};
  Bits groups{};
  Bits group_bytes{};
};

template <template <uint32_t> class MathOf = Int8Math>
struct ByteInInt8Reader : PlainReader<MathOf<kByteOffset>, 4, 8> {
  static constexpr bool kHasGroups = true;
  static constexpr bool kScalesSums = true;
  struct Order {
    static constexpr int column(int step, int slot) {
      return 4 * (LaneRuns<4>::first_word(slot / 4) + step) + slot % 4;
    }
  };
  struct Block {
    Bits words[4];
    Vec scale;
  };

  void prepare(const Weights& weights) {
    groups = lane_groups<Order, 4>(weights.group_shift);
    sign_flips = Bits{} + (Int8Math<kByteOffset>::kOffsets ^ (weights.twos_complement ? 0 : 0x80808080));
  }

  TELQUEL_INLINE Block open(const std::byte* codes, const float* scales, const uint8_t* /*zeros*/) const {
    Block block;
    LaneRuns<4>::read(codes, block.words);
    block.scale = lookup(load(scales), groups);
    return block;
  }

  TELQUEL_INLINE Bits operand(const Block& block, int step) const { return block.words[step] ^ sign_flips; }

  Bits groups{};
  Bits sign_flips{};
};

// This is a template so that a build with only 16-bit accumulators does not compile the kernel for 8-bit
// weights.
template <bool kWide = kWideByteSums>
const MatrixKernel* int8_product(Codes codes, int64_t group) {
  if (codes == Codes::kInt4 || codes == Codes::kE2M1) {
    return group >= 32 ? matrix_kernel<NibbleInInt8Reader<4, false>, NibbleInInt8Reader<4, true>>()
                       : matrix_kernel<NibbleInInt8Reader<2, false>, NibbleInInt8Reader<2, true>>();
  }
  if constexpr (kWide) {
    if (codes == Codes::kInt8) return matrix_kernel<ByteInInt8Reader<>>();
  }
  return nullptr;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
