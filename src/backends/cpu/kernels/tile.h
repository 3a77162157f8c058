#pragma once

#include "backends/cpu/kernels/vector.h"

// The register tile, or microkernel, of a matrix product: four rows by a few tokens. Each SIMD lane sums
// different columns.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kTileRows = 4;
inline constexpr int kHalfTileRows = 2;  // leaves registers for a block's sums before they are scaled
static_assert(kTokenTile % kTileTokens == 0 && kTokenBlock % kTokenTile == 0);

using Four = float __attribute__((vector_size(16)));

// Returns a token's totals for a segment, multiplied by the segment's input scale if Math has one. `end` is
// where the token's input after the segment would be, and its inputs are `stride` apart.
template <class Math>
TELQUEL_INLINE Vec with_segment_scale(Vec totals, const typename Math::Input* end, int64_t stride) {
  if constexpr (kScalesSegments<Math>) return totals * load(end - (Math::kExtraInputs - 1) * stride);
  return totals;
}

template <class Math, int kTokens, int kRows = kTileRows>
struct Tile {
  using Operand = typename Math::Operand;
  using Input = typename Math::Input;
  Vec sums[kTokens][kRows];

  // Zeroes the sums one by one. Otherwise, a tile that is in memory would be cleared by a slow `rep stos`.
  TELQUEL_INLINE Tile() {
    TELQUEL_UNROLL for (int i = 0; i < kTokens * kRows; ++i) sums[i / kRows][i % kRows] = Vec{};
  }

  // weights(row) is that row's operand; x holds one operand per token.
  template <class RowOperand>
  TELQUEL_INLINE void add(const RowOperand& weights, const Input* x) {
    // The operands of the tile's shorter side stay in registers, and those of the longer side are loaded one
    // at a time. A full tile may have no register to spare.
    if constexpr (kRows <= kTokens) {
      Operand w[kRows];
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) w[r] = in_register(weights(r));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Input input = kRows > 1 ? in_register(x[t]) : x[t];
        TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) sums[t][r] =
            Math::multiply_add(w[r], input, sums[t][r]);
      }
    } else {
      Input inputs[kTokens];
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) inputs[t] =
          kTokens < kTileTokens ? in_register(x[t]) : x[t];
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
        const Operand w = weights(r);
        TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] =
            Math::multiply_add(w, inputs[t], sums[t][r]);
      }
    }
  }

  // Sums one block of weights(row, step) times x, multiplies the sums by scale(row), and adds them to the
  // tile.
  template <int kSteps, class RowOperand, class RowScale>
  TELQUEL_INLINE void add_scaled(const RowOperand& weights, const RowScale& scale, const Input* x) {
    const Input* extras = x + kSteps * kTokens;
    decltype(Math::start(extras)) block[kTokens][kRows];
    TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step, x += kTokens) {
      Operand w[kRows];
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) w[r] = in_register(weights(r, step));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Input input = kRows > 1 ? in_register(x[t]) : x[t];
        TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
          block[t][r] = Math::multiply_add(w[r], input, step == 0 ? Math::start(extras + t) : block[t][r]);
        }
      }
    }
    Vec scales[kRows];
    TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) scales[r] = in_register(scale(r));
    TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[t][r] = Math::add_scaled(block[t][r], scales[r], extras + kTokens + t, sums[t][r]);
      }
    }
  }

  // Adds each row's bias times each token's sum of inputs.
  TELQUEL_INLINE void add_biases(const void* of_rows, const Input* of_tokens) {
    TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Vec bias = in_register(load(static_cast<const Vec*>(of_rows) + r));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] =
          fma(bias, load(of_tokens + t), sums[t][r]);
    }
  }

  // `end` is the end of the segment's inputs.
  TELQUEL_INLINE void scale_segment(const Input* end) {
    TELQUEL_UNROLL for (int i = 0; i < kTokens * kRows; ++i) sums[i / kRows][i % kRows] =
        with_segment_scale<Math>(sums[i / kRows][i % kRows], end + i / kRows, kTokens);
  }

  TELQUEL_INLINE void reduce(bool first_segment, float* out) const {
    if constexpr (kRows == 4) {
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        Four four = sum_lanes(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        if (!first_segment) four += load<Four>(out + t * kStripRows);
        store(out + t * kStripRows, four);
      }
    } else {
      static_assert(kRows == 2);
      using Two = float __attribute__((vector_size(8)));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; t += 2) {
        const int next = t + 1 < kTokens ? t + 1 : t;
        Four four = sum_lanes(sums[t][0], sums[t][1], sums[next][0], sums[next][1]);
        if (!first_segment) {
          four += __builtin_shufflevector(load<Two>(out + t * kStripRows), load<Two>(out + next * kStripRows),
                                          0, 1, 2, 3);
        }
        store(out + t * kStripRows, __builtin_shufflevector(four, four, 0, 1));
        store(out + next * kStripRows, __builtin_shufflevector(four, four, 2, 3));
      }
    }
  }
};

}  // namespace telquel::cpu::TELQUEL_BUILD
