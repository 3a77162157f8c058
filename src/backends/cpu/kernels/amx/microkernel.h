#pragma once

#include "backends/cpu/kernels/amx/band.h"

// The product of one or two tiles of tokens and a panel of one or two bands of weights. It keeps up to 2 by 2
// tiles of sums in registers, so that each tile that is loaded is multiplied twice.

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int64_t kPanelLines = 16 * kTileLines;                  // per band
inline constexpr int64_t kPanelRuns = kPanelLines * 2 / kSmallestGroup;  // the most, with bf16
inline constexpr int64_t kSumsStride = kTallStripRows + kLineBytes / 4;  // floats; an odd number of lines

// A segment of two bands, dequantised. At 32 KiB, it stays in the L1 cache while every token multiplies it.
struct TilePanel {
  Words lines[2][kPanelLines];  // [band][two bf16 or four int8 columns], with a row of weights in each lane
  Floats scales[2][kPanelRuns];
};

// Prefetches part of each of some rows into the L2 cache, a little at a time.
class RowPrefetcher {
 public:
  RowPrefetcher() = default;
  // `fetches` calls of fetch() cover all of the rows.
  RowPrefetcher(Strided<const std::byte> first, int64_t rows, int64_t bytes, int64_t fetches)
      : row_(first),
        rows_(rows),
        row_lines_(parts(bytes, kCacheLine)),
        each_(parts(rows * row_lines_, fetches)) {}

  TELQUEL_INLINE void fetch(int64_t times = 1) {
    for (int64_t left = times * each_; left > 0 && rows_ > 0;) {
      const int64_t end = min(offset_ + left, row_lines_);
      // This names each piece's last byte. In an unaligned row, its first came with the piece before.
      for (int64_t line = offset_; line < end; ++line)
        __builtin_prefetch(row_.data + line * kCacheLine + kCacheLine - 1, 0, 2);
      left -= end - offset_;
      offset_ = end;
      if (end < row_lines_) return;
      offset_ = 0;
      row_.data += row_.stride;
      --rows_;
    }
  }

 private:
  Strided<const std::byte> row_{};
  int64_t rows_ = 0;
  int64_t row_lines_ = 0;  // this and the next two count cache lines
  int64_t each_ = 0;
  int64_t offset_ = 0;
};

struct TileJob {
  const TilePanel* panel;
  int64_t bands;
  int64_t token_tiles;
  int64_t height;     // tokens in a tile
  int64_t depth;      // lines of the panel in a tile
  int64_t lines;      // lines of each band in this segment, a multiple of `depth`
  int64_t run_lines;  // lines that share a scale, or 0 if the sums are not scaled
  bool first_segment;
  const std::byte* inputs[2];  // for each tile of tokens, from the segment's first column
  int64_t input_stride;
  int64_t input_scales;  // the offset from `inputs` to the scales of the segment's runs, for int8
  float* sums;           // [token][kSumsStride]
  RowPrefetcher next_weights;
  RowPrefetcher next_inputs;
};

// The sums of tile t of tokens and band b are in register 2t + b.
enum TileRegister { kInputTiles = 4, kWeightTiles = 6, kTileRegisters = 8 };

inline TileConfig tile_shapes(int64_t height, int64_t depth) {
  TileConfig config;
  for (int tile = 0; tile < kTileRegisters; ++tile) {
    config.lines[tile] = tile < kWeightTiles ? height : depth;
    config.line_bytes[tile] = tile >= kInputTiles && tile < kWeightTiles ? 4 * depth : kLineBytes;
  }
  return config;
}

// Calls action<register>(tile of tokens, band) for each tile of sums that the job has.
template <class Action>
TELQUEL_INLINE void for_each_sums_tile(const TileJob& job, const Action& action) {
  action.template operator()<0>(0, 0);
  if (job.bands > 1) action.template operator()<1>(0, 1);
  if (job.token_tiles > 1) action.template operator()<2>(1, 0);
  if (job.token_tiles > 1 && job.bands > 1) action.template operator()<3>(1, 1);
}

TELQUEL_INLINE float* sums_of(const TileJob& job, int tile, int band) {
  return job.sums + tile * job.height * kSumsStride + band * kBandRows;
}

// Adds the products of the panel's lines [first, end) to the tiles of sums. A tile instruction takes 16
// cycles, so the branches cost nothing.
template <class Math>
TELQUEL_INLINE void add_lines(TileJob& job, int64_t first, int64_t end) {
  for (int64_t line = first; line < end; line += job.depth) {
    load_tile<kWeightTiles>(&job.panel->lines[0][line], kLineBytes);
    load_tile_once<kInputTiles>(job.inputs[0] + 4 * line, job.input_stride);
    Math::template multiply<0, kInputTiles, kWeightTiles>();
    if (job.bands > 1) {
      load_tile<kWeightTiles + 1>(&job.panel->lines[1][line], kLineBytes);
      Math::template multiply<1, kInputTiles, kWeightTiles + 1>();
    }
    if (job.token_tiles > 1) {
      load_tile_once<kInputTiles + 1>(job.inputs[1] + 4 * line, job.input_stride);
      Math::template multiply<2, kInputTiles + 1, kWeightTiles>();
      if (job.bands > 1) Math::template multiply<3, kInputTiles + 1, kWeightTiles + 1>();
    }
    job.next_weights.fetch();
    job.next_inputs.fetch();
  }
}

// Without scales, each segment continues from the sums of the one before.
template <class Math>
void multiply_unscaled(TileJob& job) {
  for_each_sums_tile(job, [&]<int kTile>(int tile, int band) {
    job.first_segment ? zero_tile<kTile>() : load_tile<kTile>(sums_of(job, tile, band), 4 * kSumsStride);
  });
  add_lines<Math>(job, 0, job.lines);
  for_each_sums_tile(job, [&]<int kTile>(int tile, int band) {
    store_tile<kTile>(sums_of(job, tile, band), 4 * kSumsStride);
  });
}

// Multiplies one tile of a run's sums by their scales, and adds them to the totals.
template <class Math>
TELQUEL_INLINE void add_run(const TileJob& job, int64_t run, int tile, int band, const Words* run_sums) {
  const Floats scale = job.panel->scales[band][run];
  const bool first = job.first_segment && run == 0;
  const int64_t height = job.height, stride = job.input_stride;
  const std::byte* input_scales = job.inputs[tile] + job.input_scales;
  float* totals = sums_of(job, tile, band);
  for (int64_t t = 0; t < height; ++t, totals += kSumsStride) {
    const Floats total = first ? Floats{} : load<Floats>(totals);
    if constexpr (Math::kScalesInputs) {
      const Floats sums = __builtin_convertvector(reinterpret_cast<Ints>(run_sums[t]), Floats);
      const Floats input_scale = load<float>(input_scales + t * stride + 4 * run) - Floats{};
      store(totals, fused_multiply_add(sums * scale, input_scale, total));
    } else {
      store(totals, fused_multiply_add(floats_of(run_sums[t]), scale, total));
    }
  }
}

// With scales, each run is summed from zero. The vector units scale a run's sums while the tile unit works on
// the next run.
template <class Math>
void multiply_scaled(TileJob& job) {
  Words run_sums[4][kTileLines];
  for (int64_t run = 0, line = 0;; ++run, line += job.run_lines) {
    if (line < job.lines) {
      for_each_sums_tile(job, []<int kTile>(int /*tile*/, int /*band*/) { zero_tile<kTile>(); });
      add_lines<Math>(job, line, min(line + job.run_lines, job.lines));
    }
    for (int tile = 0; run > 0 && tile < job.token_tiles; ++tile) {
      for (int band = 0; band < job.bands; ++band)
        add_run<Math>(job, run - 1, tile, band, run_sums[2 * tile + band]);
    }
    if (line >= job.lines) return;
    for_each_sums_tile(
        job, [&]<int kTile>(int /*tile*/, int /*band*/) { store_tile<kTile>(run_sums[kTile], kLineBytes); });
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
