#pragma once

#include "backends/cpu/kernels/groups.h"

// A Reader dequantises one weight format, and is the only format-specific part of a matrix product. It turns
// one block of a row's codes into kSteps operands, each of them one vector:
//
//   Math                        how the operands are multiplied
//   kCodeBits, kHasGroups       the bits of a weight; whether open() needs scales and zero points
//   prepare(weights)            once per call
//   open(codes, scales, zeros)  a Block; the scales and zero points start at the block's first group
//   operand(block, step)        exact in bf16, and rounded at most once in f32
//   Order::column(step, slot)   which column of the block each number of the operands is
//   kUnit                       what the finished sums are multiplied by
//   kScalesSums                 if set, each lane of the block's sums is multiplied by block.scale

namespace telquel::cpu::TELQUEL_BUILD {

template <class MathType, int kStepCount, int kBits>
struct PlainReader {
  using Math = MathType;
  using Block = const std::byte*;
  static constexpr int kSteps = kStepCount;
  static constexpr int kCodeBits = kBits;
  static constexpr bool kHasGroups = false;
  static constexpr bool kScalesSums = false;
  static constexpr float kUnit = 1;
  struct Order {
    static constexpr int column(int step, int slot) { return step * Math::kColumns + slot; }
  };

  void prepare(const Weights& /*weights*/) {}
  TELQUEL_INLINE static Block open(const std::byte* codes, const float* /*scales*/,
                                   const uint8_t* /*zeros*/) {
    return codes;
  }
};

// Returns each lane's quantisation group, counted from the block's first group.
template <class Order, int kColumnsPerLane>
TELQUEL_INLINE Bits lane_groups(int group_shift) {
  Bits columns{};
  TELQUEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) columns[lane] =
      Order::column(0, lane * kColumnsPerLane);
  return columns >> group_shift;
}

// Loads kWords vectors (2 or 4) and transposes them, so that each lane gets kWords adjacent 32-bit words, one
// in each result vector.
template <int kWords>
struct LaneRuns {
  static constexpr int first_word(int lane) {
    return lane % 4 * kWords / 4 * kLanes + lane / 4 * 4 + lane * kWords % 4;
  }

  TELQUEL_INLINE static void read(const std::byte* codes, Bits* words) {
    const auto pick = [&](int first, int odd) {
      return alternate_lanes(load<Bits>(codes + first * sizeof(Bits)),
                             load<Bits>(codes + (first + 1) * sizeof(Bits)), odd);
    };
    TELQUEL_UNROLL for (int i = 0; i < kWords; ++i) {
      words[i] = kWords == 2 ? pick(0, i) : alternate_lanes(pick(0, i % 2), pick(2, i % 2), i / 2);
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
