#pragma once

#include "backends/cpu/kernels/vector.h"

// A Reader is all that the matrix product knows of an encoding. It turns one block of a row's codes into
// kSteps operands:
//
//   Math                        how the operands are multiplied
//   kCodeBits                   per weight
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

// For each lane, the group of its columns, counted from the block's first group.
template <class Order, int kColumnsPerLane>
TELQUEL_INLINE Bits lane_groups(int group_shift) {
  Bits columns{};
  TELQUEL_UNROLL for (int lane = 0; lane < kLanes; ++lane) columns[lane] =
      Order::column(0, lane * kColumnsPerLane);
  return columns >> group_shift;
}

// Reads kWords vectors, 2 or 4, so that each lane has a run of kWords neighbouring words: one in each result.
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

inline constexpr float kE4M3Unit = 256;  // widen_e4m3 gives values this many times too small

template <ScaleType kType>
TELQUEL_INLINE Vec load_scales(const std::byte* p) {
  if constexpr (kType == ScaleType::kF16) return load_f16(p);
  if constexpr (kType == ScaleType::kBf16) return as_floats(load_u16(p) << 16);
  if constexpr (kType == ScaleType::kE4M3) return widen_e4m3(p, 0) * kE4M3Unit;
  if constexpr (kType == ScaleType::kE8M0) return as_floats(load_u8(p) << 23);
  return load(p);
}

// `count` scales from `p` on, as floats. Only the first `real` exist; the rest are zeros.
template <ScaleType kType>
TELQUEL_INLINE void widen_run(const Scales& scales, const std::byte* p, int64_t count, int64_t real,
                              float* out) {
  const int64_t step = kLanes * scales.bytes_each;
  const int64_t ahead = 8 * scales.row_bytes;
  const bool near_end = scales.end - p < count * scales.bytes_each + static_cast<int64_t>(sizeof(Vec));
  for (int64_t i = 0; i < count; i += kLanes, p += step) {
    __builtin_prefetch(p + ahead);
    Vec v;
    if (near_end) [[unlikely]] {
      std::byte padded[sizeof(Vec)] = {};
      __builtin_memcpy(padded, p, max(0, min(sizeof padded, scales.end - p)));
      v = load_scales<kType>(padded);
    } else {
      v = load_scales<kType>(p);
    }
    if (real - i < kLanes) v = lane_numbers() < static_cast<uint32_t>(max(real - i, 0)) ? v : Vec{};
    store(out + i, v);
  }
}

// `count` of a row's scales as floats, with zeros past its last group.
inline void widen_scales(const Weights& weights, int64_t row, int64_t first_group, int64_t count,
                         float* out) {
  const Scales& s = weights.scales;
  const std::byte* p =
      s.data + (s.rows_each > 1 ? row / s.rows_each : row) * s.row_bytes + first_group * s.bytes_each;
  const int64_t real = weights.groups - first_group;
  switch (s.type) {
    case ScaleType::kF32:
      return widen_run<ScaleType::kF32>(s, p, count, real, out);
    case ScaleType::kF16:
      return widen_run<ScaleType::kF16>(s, p, count, real, out);
    case ScaleType::kBf16:
      return widen_run<ScaleType::kBf16>(s, p, count, real, out);
    case ScaleType::kE4M3:
      return widen_run<ScaleType::kE4M3>(s, p, count, real, out);
    case ScaleType::kE8M0:
      return widen_run<ScaleType::kE8M0>(s, p, count, real, out);
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
