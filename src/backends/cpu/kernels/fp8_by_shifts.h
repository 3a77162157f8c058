#pragma once

#include "backends/cpu/kernels/matmul.h"

// Readers that turn E4M3 into f32 with shifts and masks alone, in half the time of a conversion through f16.
// A code's exponent and fraction go to the bottom of f32's exponent and the top of its fraction. That gives
// exactly 2^-120 times the weight, and subnormal weights become subnormal floats. AMD's Zen multiplies those
// at full speed, but Intel's processors take a hundred times as long, so only Zen uses these readers.

namespace telquel::cpu::TELQUEL_BUILD {

// The inputs or the scales are multiplied by this, so that products are normal numbers. That holds for
// inputs and scales below 2^64, and products above 2^-70.
inline constexpr float kLift = 0x1p64F;

struct LiftedF32Math : F32Math {
  TELQUEL_INLINE static Vec from_floats(const float* p, int64_t count) { return load_some(p, count) * kLift; }
};

template <class Math, int kColumns>
struct ShiftedE4M3 : PlainReader<Math, kColumns / kLanes, 8> {
  static constexpr float kUnit = 0x1p120F / kLift;
  // Each step takes one byte of every lane.
  struct Order {
    static constexpr int column(int step, int slot) {
      return step / 4 * 4 * kLanes + slot * 4 + step % 2 * 2 + step / 2 % 2;
    }
  };

  TELQUEL_INLINE static Vec operand(const std::byte* codes, int step) {
    // The low or the high byte of each 16 bits is sign-extended and moved up by four, the low one by a
    // multiplication by 16. The mask then keeps the sign and the code's other seven bits.
    const __m256i bytes = load<__m256i>(codes + step / 4 * sizeof(Bits));
    const auto halves = reinterpret_cast<Bits>(
        step % 4 < 2 ? _mm256_maddubs_epi16(_mm256_set1_epi16(16), bytes) : _mm256_srai_epi16(bytes, 4));
    return as_floats((step % 2 == 0 ? halves << 16 : halves) & 0x87F00000);
  }
};

using ShiftedE4M3Reader = ShiftedE4M3<LiftedF32Math, 128>;

// For a scale in each group of 128 or more columns.
struct GroupedShiftedE4M3Reader : ShiftedE4M3<F32Math, 128> {
  static constexpr bool kHasGroups = true;
  struct Block {
    const std::byte* codes;
    Vec scale;
  };

  TELQUEL_INLINE static Block open(const std::byte* codes, const float* scales, const uint8_t* /*zeros*/) {
    return {codes, splat(scales[0] * kLift)};
  }

  TELQUEL_INLINE static Vec operand(const Block& block, int step) {
    return ShiftedE4M3::operand(block.codes, step) * block.scale;
  }
};

// A library in the same process may have told this thread to flush subnormal numbers to zero.
template <class Reader>
void multiply_subnormals(const Product& product) {
  constexpr unsigned kFlushBits = _MM_DENORMALS_ZERO_MASK | _MM_FLUSH_ZERO_MASK;
  const unsigned mode = _mm_getcsr();
  if ((mode & kFlushBits) != 0) _mm_setcsr(mode & ~kFlushBits);
  multiply<Reader>(product);
  if ((mode & kFlushBits) != 0) _mm_setcsr(mode);
}

template <class Reader>
const MatrixKernel* shifted_kernel() {
  static constexpr MatrixKernel kKernel{F32Math::kName, PackerOf<Reader>::bytes, PackerOf<Reader>::pack,
                                        multiply_subnormals<Reader>};
  return &kKernel;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
