#pragma once

#include "backends/cpu/kernels/strip.h"

// The code paths for a few tokens (GEMV), which multiply the weights as they stream from memory. matmul.h has
// an overview.

namespace telquel::cpu::TELQUEL_BUILD {

// With a tile of three tokens, it pays to dequantise once for several tiles: see stationary.h.
inline constexpr bool kStationary = kTileTokens == 3;
// Beyond this, a panel is faster.
template <class Reader>
inline constexpr int64_t kMostStreamedTokens = (!kStationary          ? 2
                                                : Reader::kScalesSums ? 4
                                                                      : 7) *
                                               kTileTokens;
inline constexpr int64_t kBytesInFlight = 8192;  // how far prefetching runs ahead

// Multiplies one opened block of each of the tile's rows. Meanwhile it prefetches as many bytes from
// ahead(row), a little at each step, because a burst of prefetches stalls the arithmetic behind it. With
// kPassBy the prefetches are non-temporal, and bypass the outer caches.
template <bool kPassBy, class Reader, class Math, int kTokens, int kRows, class Ahead>
TELQUEL_INLINE void add_block(Tile<Math, kTokens, kRows>& tile, const Reader& reader,
                              const typename Reader::Block* blocks, const typename Math::Input* x,
                              const Ahead& ahead) {
  constexpr int kSteps = Reader::kSteps;
  constexpr int kStepsPerLine = kSteps * kCacheLine / Strip<Reader>::kBlockBytes;
  const auto operand = [&](int r, int step) __attribute__((always_inline)) {
    if (step % kStepsPerLine == r % min(kStepsPerLine, kSteps)) {
      __builtin_prefetch(ahead(r) + step / kStepsPerLine * kCacheLine, 0, kPassBy ? 0 : 3);
    }
    return reader.operand(blocks[r], step);
  };
  if constexpr (Reader::kScalesSums) {
    tile.template add_scaled<kSteps>(operand, [&](int r) { return blocks[r].scale; }, x);
  } else {
    TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step) {
      tile.add([&](int r) __attribute__((always_inline)) { return operand(r, step); }, x + step * kTokens);
    }
  }
}

// Whether stream_runs() can handle the strip. That function has no code for a partial block or tile, and it
// loads a whole vector of scales at a time, which must not read past the end of the scales.
template <class Reader>
bool has_no_edges(const Strip<Reader>& strip) {
  if (strip.whole_blocks < strip.blocks || strip.product.rows % kTileRows != 0) return false;
  if constexpr (!Reader::kHasGroups) return true;
  return !is_near_end(strip.weights.scales,
                      scales_of(strip.weights, strip.product.first_row + strip.product.rows - 1));
}

// The code path for so few tokens that memory bandwidth is the limit. The strip is cut into kRuns runs of
// consecutive rows, which are read side by side, each in address order. There is too little arithmetic to
// hide the cost of converting a segment's scales up front, so scales are converted as they are used.
template <int kTokens, int kRuns, bool kPassBy, class Reader>
[[gnu::noinline]] void stream_runs(const Strip<Reader>& strip) {
  using S = Strip<Reader>;
  const Reader reader = strip.reader;
  const Weights w = strip.weights;
  const int64_t first_row = strip.product.first_row;
  const int64_t run_rows = strip.product.rows / kRuns;
  const int64_t run_bytes = run_rows * w.row_bytes;
  const int64_t distance = min(kBytesInFlight / kRuns, run_bytes);
  const std::byte* turn =
      strip.codes(run_rows, 0) - distance;  // from here, prefetches are for the next strip
  const int64_t jump = strip.product.upcoming - turn;
  GroupPrefetcher next_groups;
  if constexpr (Reader::kHasGroups) next_groups = {w, first_row + strip.product.rows, kRuns, strip.blocks};

  for (int64_t row = 0; row < run_rows; ++row) {
    const std::byte* codes = strip.codes(row, 0);
    const std::byte* scales[kRuns] = {};
    if constexpr (Reader::kHasGroups) {
      TELQUEL_UNROLL for (int r = 0; r < kRuns; ++r) scales[r] = scales_of(w, first_row + r * run_rows + row);
    }
    const auto* x = strip.input(0, 0);
    Four totals[kTokens] = {};
    for (int64_t first = 0; first < strip.blocks; first += strip.segment_blocks) {
      Tile<typename S::Math, kTokens, kRuns> tile;
      for (int64_t block = first, end = strip.segment_end(first); block < end; ++block) {
        const int64_t group = block * S::kBlockColumns >> w.group_shift;
        alignas(Vec) float wide[kRuns][kLanes];
        if constexpr (Reader::kHasGroups) {
          with_scale_type(w.scales.type, [&]<ScaleType kType>() __attribute__((always_inline)) {
            const int64_t offset = group * w.scales.bytes_each;
            TELQUEL_UNROLL for (int r = 0; r < kRuns; ++r)
                store(wide[r], load_scales<kType>(scales[r] + offset));
          });
          next_groups.fetch();
        }
        typename S::Block blocks[kRuns];
        TELQUEL_UNROLL for (int r = 0; r < kRuns; ++r) {
          blocks[r] =
              reader.open(codes + r * run_bytes, wide[r], zeros_of(w, first_row + r * run_rows + row, group));
        }
        const std::byte* ahead = codes + (codes < turn ? distance : jump);
        add_block<kPassBy>(tile, reader, blocks, x, [&](int r) { return ahead + r * run_bytes; });
        codes += S::kBlockBytes;
        x += S::kInputs * kTokens;
      }
      tile.scale_segment(x);
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
        const Vec* sums = tile.sums[t];
        const Four four = sum_lanes(sums[0], sums[1 % kRuns], sums[2 % kRuns], sums[3 % kRuns]);
        totals[t] = first == 0 ? four : four + totals[t];
      }
    }
    TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) {
      TELQUEL_UNROLL for (int r = 0; r < kRuns; ++r) strip.sums(t, row)[r * run_rows] = totals[t][r];
    }
  }
  strip.finish(0, kTokens);
}

// Chooses how many runs of rows stream_runs() reads side by side for one token. Memory is fastest with two
// runs for long rows, and one for short rows. But each run is one dependent chain of multiply-adds, so
// low-bit formats, which do more multiply-adds per byte, need more runs to keep up.
template <bool kPassBy, class Reader>
void stream_one_token(const Strip<Reader>& strip) {
  constexpr int64_t kLongRowBytes = 8192;
  constexpr int64_t kOperandBytes = Reader::kScalesSums ? 0 : Strip<Reader>::kBlockBytes / Reader::kSteps;
  if constexpr (kOperandBytes >= kCacheLine) {
    if (strip.weights.row_bytes < kLongRowBytes) return stream_runs<1, 1, kPassBy>(strip);
  }
  stream_runs<1, kOperandBytes >= kCacheLine / 2 ? 2 : kTileRows, kPassBy>(strip);
}

template <int kTokens, int kRows, class Reader>
[[gnu::noinline]] void stream_tile(const Strip<Reader>& strip, const typename Strip<Reader>::Source* sources,
                                   int64_t first, int64_t token, const std::byte* ahead, float* sums) {
  using S = Strip<Reader>;
  const Reader reader = strip.reader;
  const int64_t row_bytes = strip.weights.row_bytes;
  const auto* x = strip.input(token, first);
  const std::byte* rows[kRows];
  TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = sources[r].codes;
  Tile<typename S::Math, kTokens, kRows> tile;
  for (int64_t block = first, end = strip.segment_end(first); block < end; ++block) {
    int64_t offset = block * S::kBlockBytes;
    if (block == strip.whole_blocks) [[unlikely]] {
      TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = sources[r].tail;
      offset = 0;
    }
    typename S::Block blocks[kRows];
    TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
      blocks[r] =
          S::open(reader, sources[r], rows[r] + offset, strip.group_of(block) - strip.group_of(first));
    }
    add_block<false>(tile, reader, blocks, x, [&](int r) { return ahead + r * row_bytes; });
    ahead += S::kBlockBytes;
    x += S::kInputs * kTokens;
  }
  tile.scale_segment(x);
  tile.reduce(first == 0, sums);
}

// The code path for up to two tiles of tokens. A segment of their inputs stays in the L1 cache while all of
// the strip's rows multiply it.
template <class Reader>
void stream_segments(const Strip<Reader>& strip) {
  const Product& product = strip.product;
  const int64_t row_bytes = strip.weights.row_bytes;
  const int64_t rows_ahead = parts(kBytesInFlight, kTileRows * row_bytes) * kTileRows;
  for (int64_t first = 0; first < strip.blocks; first += strip.segment_blocks) {
    const int64_t end = strip.segment_end(first);
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      typename Strip<Reader>::Source sources[kTileRows];
      for (int r = 0; r < kTileRows; ++r) strip.point(sources[r], row + r, first, end);
      const int64_t later = row + rows_ahead;
      const std::byte* ahead = later < product.rows
                                   ? strip.codes(later, first)
                                   : strip.codes_after(end) + (later - product.rows) * row_bytes;
      for (int64_t token = 0; token < product.tokens; token += kTileTokens) {
        with_count<kTileTokens>(product.tokens - token, [&](auto n) {
          // Dequantising needs registers too, so a tile with more tokens has fewer rows.
          constexpr int kRows = n.kCount <= (Reader::kScalesSums ? 2 : 4) ? kTileRows : kHalfTileRows;
          for (int r = 0; r < kTileRows; r += kRows) {
            stream_tile<n.kCount, kRows>(strip, sources + r, first, token, ahead + r * row_bytes,
                                         strip.sums(token, row + r));
          }
        });
      }
    }
  }
  strip.finish(0, product.tokens);
}

}  // namespace telquel::cpu::TELQUEL_BUILD
