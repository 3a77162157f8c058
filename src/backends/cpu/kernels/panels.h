#pragma once

#include "backends/cpu/kernels/strip.h"

// The code path for many tokens (GEMM). A segment of the strip is dequantised once into a buffer, the panel,
// which all of the tokens then multiply. matmul.h has an overview.

namespace telquel::cpu::TELQUEL_BUILD {

// Prefetches the codes of the next panel a little at a time, so that they arrive during the arithmetic.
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

// The product of one tile of tokens and one panel of dequantised weights.
template <class Math>
struct PanelJob {
  // The weights, as [tile of rows][step][row of the tile]. With Reader::kScalesSums, a tile has kHalfTileRows
  // rows, and each block's steps are followed by its scales, and by any biases (see blocks/arithmetic.h).
  const typename Math::Operand* panel;
  int64_t rows;
  int64_t steps;
  bool first_segment;
  const typename Math::Input* x;
  const typename Math::Input* next_x;
  float* sums;
};

// The next tile's inputs are prefetched a little at a time, spread over all of the strip's rows.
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

// Like multiply_panel(), but each block of kSteps steps is summed separately and multiplied by its scale.
template <class Math, int kTokens, int kSteps>
[[gnu::noinline]] void multiply_scaled_panel(const PanelJob<Math>& job, Prefetcher& next_panel) {
  constexpr int kInputs = kSteps + Math::kExtraInputs;
  constexpr int64_t kNextBytes =
      kInputs * kTileTokens * sizeof(typename Math::Input) * kHalfTileRows / kStripRows;
  const auto* next_x = reinterpret_cast<const std::byte*>(job.next_x);
  const auto* panel = job.panel;
  for (int64_t row = 0; row < job.rows; row += kHalfTileRows) {
    Tile<Math, kTokens, kHalfTileRows> tile;
    const auto* x = job.x;
    for (int64_t i = 0; i < job.steps; i += kSteps, x += kInputs * kTokens, next_x += kNextBytes) {
      TELQUEL_UNROLL for (int line = 0; line < kNextBytes; line += kCacheLine)
          __builtin_prefetch(next_x + line, 0, 2);
      tile.template add_scaled<kSteps>([&](int r, int step) { return panel[step * kHalfTileRows + r]; },
                                       [&](int r) { return load(panel + kSteps * kHalfTileRows + r); }, x);
      panel += (kSteps + 1) * kHalfTileRows;
      if constexpr (requires { Math::kInputSum; }) {
        tile.add_biases(panel, x + (kSteps + Math::kInputSum) * kTokens);
        panel += kHalfTileRows;
      }
    }
    tile.scale_segment(x);
    tile.reduce(job.first_segment, job.sums + row);
    if (row % kTileRows == 0) next_panel.fetch();
  }
}

template <class Reader>
void decode_panel(const Strip<Reader>& strip, int64_t first, int64_t end,
                  typename Strip<Reader>::Operand* panel) {
  using S = Strip<Reader>;
  constexpr int kRows = Reader::kScalesSums ? kHalfTileRows : kTileRows;
  constexpr int kEntries = S::kSteps + (Reader::kScalesSums ? 1 : 0);  // per block and row
  static_assert(kStripRows * S::kSegmentBlocks * kEntries * sizeof(Vec) <= sizeof(ProductWorkspace::panel));
  const Reader reader = strip.reader;
  for (int64_t row = 0; row < parts(strip.product.rows, kTileRows) * kTileRows; ++row) {
    typename S::Source source;
    strip.point(source, row, first, end);
    const std::byte* ahead = source.codes + 2 * strip.weights.row_bytes;
    auto* out = panel + (row - row % kRows) * (end - first) * kEntries + row % kRows;
    for (int64_t block = first; block < end; ++block, out += kEntries * kRows) {
      const int64_t offset = block * S::kBlockBytes;
      TELQUEL_UNROLL for (int i = 0; i < S::kBlockBytes; i += kCacheLine)
          __builtin_prefetch(ahead + offset + i);
      const std::byte* codes = block < strip.whole_blocks ? source.codes + offset : source.tail;
      const auto opened = S::open(reader, source, codes, strip.group_of(block) - strip.group_of(first));
      TELQUEL_UNROLL for (int step = 0; step < S::kSteps; ++step) out[step * kRows] =
          reader.operand(opened, step);
      if constexpr (Reader::kScalesSums) store(out + S::kSteps * kRows, opened.scale);
    }
  }
}

// S is a Strip, or a type with the same members and its own decode_panel().
template <class S>
void through_panels(const S& strip) {
  const Product& product = strip.product;
  auto* panel = reinterpret_cast<typename S::Operand*>(product.workspace->panel);
  const int64_t segment_bytes = strip.segment_blocks * strip.block_bytes();
  const int64_t tiles = parts(product.tokens, kTileTokens) * parts(product.rows, kTileRows);
  for (int64_t first = 0; first < strip.blocks; first += strip.segment_blocks) {
    const int64_t end = strip.segment_end(first);
    decode_panel(strip, first, end, panel);
    Prefetcher next_panel{strip.codes_after(end), strip.weights.row_bytes, segment_bytes,
                          parts(kStripRows * parts(segment_bytes, kCacheLine), tiles)};
    PanelJob<typename S::Math> job{panel, product.rows, (end - first) * S::kSteps, first == 0};
    for (int64_t token = 0; token < product.tokens; token += kTileTokens) {
      const int64_t end_token = min(token + kTileTokens, product.tokens);
      job.x = strip.input(token, first);
      job.next_x =
          end_token < product.tokens ? strip.input(end_token, first) : strip.input(0, end % strip.blocks);
      job.sums = strip.sums(token, 0);
      with_count<kTileTokens>(end_token - token, [&](auto n) {
        if constexpr (S::kScalesSums) {
          multiply_scaled_panel<typename S::Math, n.kCount, S::kStepsPerSum>(job, next_panel);
        } else {
          multiply_panel<typename S::Math, n.kCount>(job, next_panel);
        }
      });
      if (end == strip.blocks) strip.finish(token, end_token);
    }
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
