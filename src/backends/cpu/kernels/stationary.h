#pragma once

#include "backends/cpu/kernels/streaming_matmul.h"

// A weight-stationary code path for a few tokens. One block of one row is dequantised into registers, and
// every token multiplies it there. Each weight is thus dequantised once and never stored, however few
// registers the processor has. matmul.h has an overview.

namespace telquel::cpu::TELQUEL_BUILD {

// The order in which the strip is read. Its rows are cut into kTileRows runs of consecutive rows, which are
// read side by side. Its columns are cut into spans of whole segments, so that a span of the inputs stays in
// the L2 cache while it meets every row.
template <class Reader>
class Walk {
 public:
  explicit Walk(const Strip<Reader>& strip)
      : run_rows(parts(strip.product.rows, kTileRows)),
        span_blocks(max(kSpanBytes / kSegmentBytes / strip.product.tokens, 1) * strip.segment_blocks),
        strip_(strip),
        base_(strip.codes(0, 0)) {}

  // Returns the codes of the first run's next block. After the strip's last block come those of the strip
  // that will probably follow.
  TELQUEL_INLINE const std::byte* next() {
    if (at_ == end_) [[unlikely]] {
      at_ = base_ + row_ * strip_.weights.row_bytes + first_ * kBlockBytes;
      end_ = at_ + min(span_blocks, strip_.blocks - first_) * kBlockBytes;
      if (++row_ == run_rows) {
        row_ = 0;
        first_ = first_ + span_blocks < strip_.blocks ? first_ + span_blocks : 0;
        if (first_ == 0) base_ = strip_.product.upcoming;
      }
    }
    at_ += kBlockBytes;
    return at_ - kBlockBytes;
  }

  const int64_t run_rows;
  const int64_t span_blocks;

 private:
  static constexpr int64_t kSpanBytes = 192 << 10;
  static constexpr int64_t kBlockBytes = Strip<Reader>::kBlockBytes;

  const Strip<Reader>& strip_;
  const std::byte* base_;
  const std::byte* at_ = nullptr;
  const std::byte* end_ = nullptr;
  int64_t row_ = 0;
  int64_t first_ = 0;
};

// One row from each run, a block at a time.
template <class Reader>
class RowsSideBySide {
  using S = Strip<Reader>;

 public:
  // The block's codes, scales and zero points in each row.
  struct Blocks {
    const std::byte* codes[kTileRows];
    const uint8_t* zeros[kTileRows];
    alignas(Vec) float scales[kTileRows][kLanes];
  };

  TELQUEL_INLINE RowsSideBySide(const S& strip, int64_t row, int64_t run_rows, typename S::Source* edges)
      : strip_(strip), edges_(edges), plain_blocks_(strip.whole_blocks) {
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
      rows_[r] = min(row + r * run_rows, strip.product.rows - 1);
      codes_[r] = strip.codes(rows_[r], 0);
      if constexpr (Reader::kHasGroups) {
        scales_[r] = scales_of(strip.weights, strip.product.first_row + rows_[r]);
        zeros_[r] = zeros_of(strip.weights, strip.product.first_row + rows_[r], 0);
      }
    }
    if (Reader::kHasGroups && is_near_end(strip.weights.scales, scales_[kTileRows - 1])) plain_blocks_ = 0;
  }

  // A partial block, or one whose scales are the last in memory, is read from padded copies.
  TELQUEL_INLINE void find(int64_t block, Blocks& found) const {
    const int64_t group = strip_.group_of(block);
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
      found.codes[r] = codes_[r] + block * S::kBlockBytes;
      found.zeros[r] = zeros_[0] != nullptr ? zeros_[r] + group : nullptr;
    }
    if (block >= plain_blocks_) [[unlikely]] {
      TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
        copy_edge(strip_, rows_[r], block, edges_[r]);
        if (block >= strip_.whole_blocks) found.codes[r] = edges_[r].tail;
        if constexpr (Reader::kHasGroups) store(found.scales[r], load(edges_[r].scales));
      }
    } else if constexpr (Reader::kHasGroups) {
      with_scale_type(strip_.weights.scales.type, [&]<ScaleType kType>() __attribute__((always_inline)) {
        const int64_t offset = group * strip_.weights.scales.bytes_each;
        TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r)
            store(found.scales[r], load_scales<kType>(scales_[r] + offset));
      });
    }
  }

 private:
  [[gnu::noinline, gnu::cold]] static void copy_edge(const S& strip, int64_t row, int64_t block,
                                                     typename S::Source& edge) {
    strip.point(edge, row, block, block + 1);
  }

  const S& strip_;
  typename S::Source* edges_;
  int64_t plain_blocks_;
  int64_t rows_[kTileRows];
  const std::byte* codes_[kTileRows];
  const std::byte* scales_[kTileRows] = {};
  const uint8_t* zeros_[kTileRows] = {};
};

// The packed inputs of one block of columns: the first of the full tiles, and the last tile if it is partial.
template <class Reader>
struct BlockInputs {
  using S = Strip<Reader>;

  TELQUEL_INLINE BlockInputs(const S& strip, int64_t block)
      : tokens(strip.product.tokens),
        tiled(tokens - tokens % kTileTokens),
        tile_stride(kTileTokens * strip.blocks * S::kInputs),
        first(strip.input(0, block)),
        last(strip.input(tiled, block)) {}

  TELQUEL_INLINE void advance() {
    first += S::kInputs * kTileTokens;
    last += S::kInputs * (tokens - tiled);
  }

  // Calls action(Constant<tokens>, inputs, first token) for each tile.
  template <class Action>
  TELQUEL_INLINE void for_each_tile(const Action& action) const {
    const auto* x = first;
    for (int64_t t = 0; t < tiled; t += kTileTokens, x += tile_stride) action(Constant<kTileTokens>{}, x, t);
    if (tiled == tokens) return;
    with_count<kTileTokens - 1>(tokens - tiled,
                                [&](auto n) __attribute__((always_inline)) { action(n, last, tiled); });
  }

  int64_t tokens;
  int64_t tiled;  // the tokens in full tiles
  int64_t tile_stride;
  const typename S::Input* first;
  const typename S::Input* last;
};

// Adds the products of kRows opened blocks and every token to sums[row][token]. Eight operands are in
// registers at a time. Float sums take them from two rows, which gives the adder more independent chains.
template <int kRows, class Reader>
TELQUEL_INLINE void add_held(const Reader& reader, const typename Reader::Block* blocks,
                             const BlockInputs<Reader>& inputs, Vec (*sums)[kMostStreamedTokens<Reader>]) {
  using Math = typename Reader::Math;
  constexpr int kHeld = Reader::kScalesSums ? Reader::kSteps : min(Reader::kSteps, 8 / kRows);
  TELQUEL_UNROLL for (int first = 0; first < Reader::kSteps; first += kHeld) {
    typename Math::Operand held[kRows][kHeld];
    TELQUEL_UNROLL for (int i = 0; i < kRows * kHeld; ++i) held[i / kHeld][i % kHeld] =
        in_register(reader.operand(blocks[i / kHeld], first + i % kHeld));
    inputs.for_each_tile([&](auto n, const auto* x, int64_t token) __attribute__((always_inline)) {
      if constexpr (Reader::kScalesSums) {
        Tile<Math, n.kCount, 1> tile;
        TELQUEL_UNROLL for (int t = 0; t < n.kCount; ++t) tile.sums[t][0] = sums[0][token + t];
        tile.template add_scaled<kHeld>([&](int /*row*/, int step) { return held[0][step]; },
                                        [&](int /*row*/) { return blocks->scale; }, x);
        TELQUEL_UNROLL for (int t = 0; t < n.kCount; ++t) sums[0][token + t] = tile.sums[t][0];
      } else {
        TELQUEL_UNROLL for (int t = 0; t < n.kCount; ++t) {
          Tile<Math, 1, kRows> tile;
          TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) tile.sums[0][r] = sums[r][token + t];
          TELQUEL_UNROLL for (int step = 0; step < kHeld; ++step)
              tile.add([&](int r) { return held[r][step]; }, x + (first + step) * n.kCount + t);
          TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) sums[r][token + t] = tile.sums[0][r];
        }
      }
    });
  }
}

// `inputs` have advanced to the segment's end.
template <class Reader>
TELQUEL_INLINE void scale_segment(const BlockInputs<Reader>& inputs,
                                  Vec (*sums)[kMostStreamedTokens<Reader>]) {
  if constexpr (kScalesSegments<typename Reader::Math>) {
    inputs.for_each_tile([&](auto n, const auto* end, int64_t token) __attribute__((always_inline)) {
      for (int t = 0; t < n.kCount; ++t) {
        TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) sums[r][token + t] =
            with_segment_scale<typename Reader::Math>(sums[r][token + t], end + t, n.kCount);
      }
    });
  }
}

template <class Reader>
[[gnu::noinline]] void stream_stationary(const Strip<Reader>& strip) {
  using S = Strip<Reader>;
  const Reader reader = strip.reader;
  const int64_t tokens = strip.product.tokens;
  constexpr int kRows = Reader::kScalesSums ? 1 : 2;
  Walk ahead(strip);
  const int64_t run_rows = ahead.run_rows;
  const int64_t run_bytes = run_rows * strip.weights.row_bytes;
  for (int64_t i = min(kBytesInFlight / kTileRows, run_bytes); i > 0; i -= S::kBlockBytes) ahead.next();
  GroupPrefetcher next_groups;
  if constexpr (Reader::kHasGroups)
    next_groups = {strip.weights, strip.product.first_row + strip.product.rows, kTileRows, strip.blocks};
  typename S::Source edges[kTileRows];

  for (int64_t span = 0; span < strip.blocks; span += ahead.span_blocks) {
    const int64_t span_end = min(span + ahead.span_blocks, strip.blocks);
    for (int64_t row = 0; row < run_rows; ++row) {
      const RowsSideBySide rows(strip, row, run_rows, edges);
      BlockInputs inputs(strip, span);
      for (int64_t first = span; first < span_end; first += strip.segment_blocks) {
        Vec sums[kTileRows][kMostStreamedTokens<Reader>];
        for (int64_t t = 0; t < tokens; ++t) {
          TELQUEL_UNROLL for (Vec* of_row : sums) of_row[t] = in_register(Vec{});
        }
        for (int64_t block = first, end = strip.segment_end(first); block < end; ++block) {
          typename RowsSideBySide<Reader>::Blocks found;
          rows.find(block, found);
          if constexpr (Reader::kHasGroups) next_groups.fetch();
          const std::byte* later = ahead.next();
          _Pragma("GCC unroll 1") for (int first_run = 0; first_run < kTileRows; first_run += kRows) {
            typename S::Block opened[kRows];
            TELQUEL_UNROLL for (int i = 0; i < kRows; ++i) {
              const int r = first_run + i;
              TELQUEL_UNROLL for (int line = 0; line < S::kBlockBytes; line += kCacheLine)
                  __builtin_prefetch(later + r * run_bytes + line);
              opened[i] = reader.open(found.codes[r], found.scales[r], found.zeros[r]);
            }
            add_held<kRows>(reader, opened, inputs, sums + first_run);
          }
          inputs.advance();
        }
        scale_segment(inputs, sums);
        for (int64_t t = 0; t < tokens; ++t) {
          const Four four = sum_lanes(sums[0][t], sums[1][t], sums[2][t], sums[3][t]);
          TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
            float& total = strip.sums(t, row)[r * run_rows];
            total = first == 0 ? four[r] : four[r] + total;
          }
        }
      }
    }
  }
  strip.finish(0, tokens);
}

}  // namespace telquel::cpu::TELQUEL_BUILD
