#pragma once

#include "backends/cpu/kernels/vector.h"

// The innermost loops of a matrix product: four rows by a few tokens, with columns across the lanes.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kTileRows = 4;
inline constexpr int kScaledRows =
    2;  // at once, so that a block's sums and their totals both fit in registers
static_assert(kTokenTile % kTileTokens == 0 && kTokenBlock % kTokenTile == 0);

template <class Math, int kTokens, int kRows = kTileRows>
struct Tile {
  using Operand = typename Math::Operand;
  Vec sums[kTokens][kRows];

  // Element by element: clearing a tile that is in memory would otherwise be a slow string instruction.
  TELQUEL_INLINE Tile() {
    TELQUEL_UNROLL for (int i = 0; i < kTokens * kRows; ++i) sums[i / kRows][i % kRows] = Vec{};
  }

  // weights(row) is that row's operand; x holds one operand per token.
  template <class RowOperand>
  TELQUEL_INLINE void add(const RowOperand& weights, const Operand* x) {
    TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
      const Operand w = weights(r);
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] = Math::multiply_add(w, x[t], sums[t][r]);
    }
  }

  // A block of weights(row, step), whose sums are multiplied by scale(row) before they are added.
  template <int kSteps, class RowOperand, class RowScale>
  TELQUEL_INLINE void add_scaled(const RowOperand& weights, const RowScale& scale, const Operand* x) {
    const Operand* extras = x + kSteps * kTokens;
    decltype(Math::start(extras)) block[kTokens][kRows];
    TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step, x += kTokens) {
      Operand w[kRows];
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) w[r] = in_register(weights(r, step));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Operand input = in_register(x[t]);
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

  TELQUEL_INLINE void reduce(bool first_segment, float* out) const {
    if constexpr (kRows == 4) {
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        auto four = sum_lanes(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
        if (!first_segment) four += load<decltype(four)>(out + t * kStripRows);
        store(out + t * kStripRows, four);
      }
    } else {
      static_assert(kRows == 2);
      using Two = float __attribute__((vector_size(8)));
      TELQUEL_UNROLL for (int t = 0; t < kTokens; t += 2) {
        const int next = t + 1 < kTokens ? t + 1 : t;
        auto four = sum_lanes(sums[t][0], sums[t][1], sums[next][0], sums[next][1]);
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

// Asks for a strip's worth of memory a little at a time, so that it arrives during the arithmetic.
struct Prefetcher {
  const std::byte* row;
  int64_t row_stride;
  int64_t row_bytes;
  int64_t lines_per_fetch;
  int64_t rows = kStripRows;
  int64_t offset = 0;

  TELQUEL_INLINE void fetch() {
    for (int64_t i = 0; i < lines_per_fetch && rows > 0; ++i) {
      __builtin_prefetch(row + offset, 0, 2);
      offset += kCacheLine;
      if (offset < row_bytes) continue;
      offset = 0;
      row += row_stride;
      --rows;
    }
  }
};

// One tile of tokens against one segment of a strip's decoded rows.
template <class Math>
struct PanelJob {
  // [tile of rows][step][row of the tile]. If sums are scaled, the tiles have kScaledRows, and each block's
  // steps are followed by its scales.
  const typename Math::Operand* panel;
  int64_t rows;
  int64_t steps;
  bool first_segment;
  const typename Math::Operand* x;
  const typename Math::Operand* next_x;
  float* sums;
};

// The next tile's inputs are asked for a little at a time, over all of the strip's rows.
inline constexpr int64_t kNextBytesPerInput = kTileTokens * sizeof(Vec) * kTileRows / kStripRows;

template <class Math, int kTokens>
[[gnu::noinline]] void multiply_panel(const PanelJob<Math>& job, Prefetcher& next_panel) {
  const auto* panel = job.panel;
  const auto* next_x = reinterpret_cast<const std::byte*>(job.next_x);
  for (int64_t row = 0; row < job.rows; row += kTileRows) {
    Tile<Math, kTokens> tile;
    const auto* x = job.x;
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < job.steps;
                                 ++i, x += kTokens, panel += kTileRows, next_x += kNextBytesPerInput) {
      __builtin_prefetch(next_x, 0, 2);
      tile.add([&](int r) { return panel[r]; }, x);
    }
    tile.reduce(job.first_segment, job.sums + row);
    next_panel.fetch();
  }
}

// The same, in blocks of kSteps whose sums are scaled.
template <class Math, int kTokens, int kSteps>
[[gnu::noinline]] void multiply_scaled_panel(const PanelJob<Math>& job, Prefetcher& next_panel) {
  constexpr int kInputs = kSteps + Math::kExtraInputs;
  constexpr int64_t kNextBytes = kInputs * kNextBytesPerInput * kScaledRows / kTileRows;
  const auto* next_x = reinterpret_cast<const std::byte*>(job.next_x);
  const auto* panel = job.panel;
  for (int64_t row = 0; row < job.rows; row += kScaledRows) {
    Tile<Math, kTokens, kScaledRows> tile;
    const auto* x = job.x;
    for (int64_t i = 0; i < job.steps; i += kSteps, x += kInputs * kTokens, next_x += kNextBytes) {
      TELQUEL_UNROLL for (int line = 0; line < kNextBytes; line += kCacheLine)
          __builtin_prefetch(next_x + line, 0, 2);
      tile.template add_scaled<kSteps>([&](int r, int step) { return panel[step * kScaledRows + r]; },
                                       [&](int r) { return load(panel + kSteps * kScaledRows + r); }, x);
      panel += (kSteps + 1) * kScaledRows;
    }
    tile.reduce(job.first_segment, job.sums + row);
    if (row % kTileRows == 0) next_panel.fetch();
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
