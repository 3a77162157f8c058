#pragma once

#include "backends/cpu/kernels/quantised_int8.h"

// Matrix products of integer and FP4 weights with 16-bit integer inputs. As in quantised_int8.h, each lane
// holds a run of 16 or 32 columns, and a run's sum is an exact integer. With 16 bits, all of a lane's runs in
// a segment can share one input scale, which is applied once, to their total. Exact sums leave the choice of
// instructions free, and each of these two forms gives the same bits:
//
//   digits   An input is 255 * high + low, two int8 digits, which the int8 dot products multiply in turn.
//            The weights stay bytes, so they are cheap to unpack. This suits a few tokens, and Arm.
//   words    Inputs and weights are 16-bit numbers. On x86 this takes fewer instructions for each token,
//            so it suits many tokens.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int16_t kDigitBase = 255;

// The scale of each lane's inputs, given their `largest` magnitude. It is the least power of two that keeps
// the scaled magnitudes within 127 * 255 + 127, so the largest of them has 14 or 15 significant bits, where
// bf16 has 8.
struct LaneScale {
  TELQUEL_INLINE explicit LaneScale(Bits largest) {
    // The limit, 32512, is 2^14 * (2 - 1/64). Bit 17 is worth 1/64, so adding it carries a significand that
    // reaches the limit into the exponent.
    const Vec binade = as_floats((largest + (1 << 17)) & 0x7F800000);
    inverse = 0x1p14F / binade;
    scale = binade * 0x1p-14F + as_floats(largest) * 0;  // NaN if any input is not finite
  }

  Vec scale;
  Vec inverse;
};

struct Digits {
  Bits high;
  Bits low;
};

TELQUEL_INLINE Digits in_register(Digits v) { return {in_register(v.high), in_register(v.low)}; }

template <uint32_t kOffset>
struct DigitMath {
  using Operand = Bits;
  using Input = Digits;
  static constexpr const char* kName = "int16";
  static constexpr bool kScalesSegments = true;
  static constexpr int kColumns = 4 * kLanes;
  static constexpr int kExtraInputs = 2;
  static constexpr int16_t kWeightOffset = kOffset;

  TELQUEL_INLINE static Digits start(const Digits* extra) { return *extra; }
  TELQUEL_INLINE static Digits multiply_add(Bits weights, Digits inputs, Digits sums) {
    return {dot_bytes(weights, inputs.high, sums.high), dot_bytes(weights, inputs.low, sums.low)};
  }
  TELQUEL_INLINE static Vec add_scaled(Digits sums, Vec scale, const Digits* /*extra*/, Vec total) {
    const Bits sum = total_byte_sums(sums.high, kDigitBase) + total_byte_sums(sums.low, 1);
    return fma(to_floats(sum), scale, total);
  }

  // `x` is [step][byte of the lane][lane].
  template <int kSteps>
  static void quantise(const float* x, Bits largest, Strided<Digits> out) {
    const LaneScale lanes(largest);
    const Bits offsets = Bits{} + Int8Math<kOffset>::kOffsets;
    Digits start{};
    for (int step = 0; step < kSteps; ++step) {
      Digits codes{}, negated{};
      TELQUEL_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const Vec whole = fma(load(x + (4 * step + byte) * kLanes), lanes.inverse, splat(kRounder));
        const Vec high = fma(whole - kRounder, splat(1.0F / kDigitBase), splat(kRounder));
        const Vec low = fma(high - kRounder, splat(-kDigitBase), whole);
        codes.high |= (as_bits(high) & 0xFF) << 8 * byte;
        codes.low |= (as_bits(low) & 0xFF) << 8 * byte;
        negated.high |= (-as_bits(high) & 0xFF) << 8 * byte;
        negated.low |= (-as_bits(low) & 0xFF) << 8 * byte;
      }
      out.data[step * out.stride] = codes;
      start = multiply_add(offsets, negated, start);
    }
    out.data[kSteps * out.stride] = start;
    out.data[(kSteps + 1) * out.stride].high = as_bits(lanes.scale);
  }
};

#ifdef TELQUEL_HAS_WORDS
struct WordMath {
  using Operand = Bits;
  using Input = Bits;
  static constexpr const char* kName = "int16";
  static constexpr bool kScalesSegments = true;
  static constexpr int kColumns = 2 * kLanes;
  // Only the scale is used. The padding gives a block the size that it has as digits, so that both forms cut
  // a row into the same segments.
  static constexpr int kExtraInputs = 4;

  TELQUEL_INLINE static Bits start(const Bits* /*extra*/) { return Bits{}; }
  TELQUEL_INLINE static Bits multiply_add(Bits weights, Bits inputs, Bits sums) {
    return dot_words(weights, inputs, sums);
  }
  TELQUEL_INLINE static Vec add_scaled(Bits sums, Vec scale, const Bits* /*extra*/, Vec total) {
    return fma(to_floats(sums), scale, total);
  }

  // `x` is [step][word of the lane][lane].
  template <int kSteps>
  static void quantise(const float* x, Bits largest, Strided<Bits> out) {
    const LaneScale lanes(largest);
    const auto whole = [&](int i) {
      return as_bits(fma(load(x + i * kLanes), lanes.inverse, splat(kRounder)));
    };
    for (int step = 0; step < kSteps; ++step)
      out.data[step * out.stride] = (whole(2 * step) & 0xFFFF) | whole(2 * step + 1) << 16;
    out.data[(kSteps + 1) * out.stride] = as_bits(lanes.scale);
  }
};

// Widens each operand of a reader of bytes into two operands of words: its even bytes, and then its odd ones.
template <class Bytes>
struct WordReader : Bytes {
  using Math = WordMath;
  static constexpr int kSteps = 2 * Bytes::kSteps;
  struct Order {
    static constexpr int column(int step, int slot) {
      return Bytes::Order::column(step / 2, 2 * slot + step % 2);
    }
  };

  TELQUEL_INLINE Bits operand(const typename Bytes::Block& block, int step) const {
    using Words = uint16_t __attribute__((vector_size(sizeof(Vec))));
    const auto pairs = reinterpret_cast<Words>(Bytes::operand(block, step / 2));
    return reinterpret_cast<Bits>((step % 2 == 0 ? pairs & 0xFF : pairs >> 8) - Bytes::Math::kWeightOffset);
  }
};

template <int kWords>
const MatrixKernel* nibble_int16_kernel() {
  using Symmetric = NibbleInInt8Reader<kWords, false, DigitMath>;
  using WithZeros = NibbleInInt8Reader<kWords, true, DigitMath>;
  using AsDigits = PackerOf<Symmetric>;
  using AsWords = PackerOf<WordReader<Symmetric>>;
  static_assert(Strip<Symmetric>::kInputs * 2 == Strip<WordReader<Symmetric>>::kInputs);
  static constexpr auto kPack = [](const PackJob& job) {
    job.tokens <= kMostStreamedTokens<Symmetric> ? AsDigits::pack(job) : AsWords::pack(job);
  };
  static constexpr auto kRun = []<class Reader>(const Product& product) {
    if (product.packed_tokens <= kMostStreamedTokens<Symmetric>) return multiply_few<Reader>(product);
    through_panels(Strip<WordReader<Reader>>(product));
  };
  static constexpr auto kMultiply = [](const Product& product) {
    WithZeros::reads(product.weights) ? kRun.template operator()<WithZeros>(product)
                                      : kRun.template operator()<Symmetric>(product);
  };
  static constexpr MatrixKernel kKernel{WordMath::kName, AsDigits::bytes, kPack, kMultiply};
  return &kKernel;
}

// Without VNNI, the int8 dot product would overflow on 8-bit weights, so these are always words.
using ByteInInt16Reader = WordReader<ByteInInt8Reader<DigitMath>>;
#else
template <int kWords>
const MatrixKernel* nibble_int16_kernel() {
  return matrix_kernel<NibbleInInt8Reader<kWords, false, DigitMath>,
                       NibbleInInt8Reader<kWords, true, DigitMath>>();
}

using ByteInInt16Reader = ByteInInt8Reader<DigitMath>;
#endif

inline const MatrixKernel* int16_product(Codes codes, int64_t group) {
  if (codes == Codes::kInt4 || codes == Codes::kE2M1)
    return group >= 32 ? nibble_int16_kernel<4>() : nibble_int16_kernel<2>();
  return codes == Codes::kInt8 ? matrix_kernel<ByteInInt16Reader>() : nullptr;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
