#pragma once

#include "backends/cpu/kernels/vector.h"

// The innermost loops of a matrix product: four rows by a few tokens, with columns across the lanes.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kTileRows = 4;
static_assert(kTokenTile % kTileTokens == 0 && kTokenBlock % kTokenTile == 0);

template <class Math, int kTokens>
struct Tile {
  using Operand = typename Math::Operand;
  Vec sums[kTokens][kTileRows];

  // Element by element: clearing a tile that is in memory would otherwise be a slow string instruction.
  TELQUEL_INLINE Tile() {
    TELQUEL_UNROLL for (int i = 0; i < kTokens * kTileRows; ++i) sums[i / kTileRows][i % kTileRows] = Vec{};
  }

  // weights(row) is that row's operand; x holds one operand per token.
  template <class RowOperand>
  TELQUEL_INLINE void add(const RowOperand& weights, const Operand* x) {
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const Operand w = weights(r);
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] = Math::multiply_add(w, x[t], sums[t][r]);
    }
  }

  template <class RowScale>
  TELQUEL_INLINE void add_scaled(const Tile& block, const RowScale& scale) {
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const Vec s = scale(r);
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] = fma(block.sums[t][r], s, sums[t][r]);
    }
  }

  TELQUEL_INLINE void reduce(bool first_segment, float* out) const {
    TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
      auto four = sum_lanes(sums[t][0], sums[t][1], sums[t][2], sums[t][3]);
      if (!first_segment) four += load<decltype(four)>(out + t * kStripRows);
      store(out + t * kStripRows, four);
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
  const typename Math::Operand* panel;  // [tile of rows][step][row of the tile]
  const Vec* scales;                    // [tile of rows][block][row of the tile]
  int64_t rows;
  int64_t steps;
  bool first_segment;
  const typename Math::Operand* x;
  const typename Math::Operand* next_x;
  float* sums;
};

// kScaledSteps is the length of a block whose sums are scaled, or 0.
template <class Math, int kTokens, int kScaledSteps>
[[gnu::noinline]] void multiply_panel(const PanelJob<Math>& job, Prefetcher& next_panel) {
  constexpr int64_t kNextBytesPerStep = kTileTokens * sizeof(Vec) * kTileRows / kStripRows;
  const auto* panel = job.panel;
  const auto* next_x = reinterpret_cast<const std::byte*>(job.next_x);
  const auto run = [&](Tile<Math, kTokens>& tile, int64_t first,
                       int64_t steps) __attribute__((always_inline)) {
    const auto* x = job.x + first * kTokens;
    _Pragma("GCC unroll 1") for (int64_t i = 0; i < steps;
                                 ++i, x += kTokens, panel += kTileRows, next_x += kNextBytesPerStep) {
      __builtin_prefetch(next_x, 0, 2);
      tile.add([&](int r) { return panel[r]; }, x);
    }
  };
  const Vec* scales = job.scales;
  for (int64_t row = 0; row < job.rows; row += kTileRows) {
    Tile<Math, kTokens> tile;
    if constexpr (kScaledSteps == 0) {
      run(tile, 0, job.steps);
    } else {
      for (int64_t first = 0; first < job.steps; first += kScaledSteps, scales += kTileRows) {
        Tile<Math, kTokens> block;
        run(block, first, kScaledSteps);
        tile.add_scaled(block, [&](int r) { return scales[r]; });
        asm("" : "+m"(tile));  // the registers belong to the block's sums
      }
    }
    tile.reduce(job.first_segment, job.sums + row);
    next_panel.fetch();
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
