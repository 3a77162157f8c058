#pragma once

#include "backends/cpu/kernels/amx/microkernel.h"
#include "backends/cpu/kernels/rows.h"

// Matrix products (GEMV and GEMM) on AMX tiles. The tokens are the left operand, so their packing is a plain
// conversion, and the sums come out as [token][row]. The weights are the right operand, which has a row of
// weights in each lane, so they are transposed as they are dequantised.
//
// A strip is cut into *bands* of 16 rows, and a row into *segments* of 512 columns, or 1024 with int8. A
// *panel* is one segment of two bands. Each panel is dequantised once, and then multiplied by all of the
// tokens.
//
// Batch invariance: every number of tokens takes this one path. A tile instruction computes each token's line
// of sums from that token's inputs alone, and the cuts between tiles, runs and segments depend only on the
// matrix.

namespace telquel::cpu::TELQUEL_BUILD {

struct TileWorkspace {
  TilePanel panel;
  float sums[parts(kTokenBlock, kTileLines) * kTileLines * kSumsStride];
};
static_assert(sizeof(TileWorkspace) <= sizeof(ProductWorkspace));

template <class Reader>
class TileProduct {
  using Math = typename Reader::Math;
  static constexpr int64_t kLineColumns = 4 / Math::kInputBytes;
  static constexpr int64_t kSegmentColumns = kPanelLines * kLineColumns;
  static constexpr int64_t kWordColumns = 32 / Reader::kCodeBits;
  static constexpr int64_t kBlockColumns = kTileLines * kWordColumns;
  static constexpr int64_t kPanelRows = 2 * kBandRows;

  // The first row, within the strip, and the first column of a panel.
  struct Corner {
    int64_t row;
    int64_t column;
  };

 public:
  explicit TileProduct(const Product& product)
      : reader_(product.weights),
        product_(product),
        weights_(product.weights),
        workspace_(*reinterpret_cast<TileWorkspace*>(product.workspace)),
        grouped_(weights_.scales.data != nullptr),
        run_shift_(grouped_ ? min(weights_.group_shift, kLongestRunShift) : kLongestRunShift),
        token_tiles_(parts(product.tokens, kTileLines)) {
    for (int64_t row = 0; row < product.rows; row += kBandRows)
      bands_[row / kBandRows] = {weights_, product.first_row + row, min(kBandRows, product.rows - row)};
    if (grouped_) {
      const int64_t tiles = parts(product.rows, kBandRows) * parts(weights_.cols, kLineColumns * kTileLines);
      next_groups_ = {weights_, product.first_row + product.rows, product.rows, tiles};
    }
    job_.panel = &workspace_.panel;
    job_.height = parts(product.tokens, token_tiles_);
    job_.run_lines = grouped_ && !Reader::kAppliesScales ? (1 << run_shift_) / kLineColumns : 0;
    job_.depth = job_.run_lines > 0 ? min(job_.run_lines, kTileLines) : kTileLines;
    job_.input_stride = PackedToken<Math>::bytes(weights_.cols);
  }

  // The tiles are configured in each call, since other code on this thread may use them in between.
  void run() {
    configure_tiles(tile_shapes(job_.height, job_.depth));
    for (Corner corner{}; within(corner); corner = after(corner)) {
      job_.bands = min(2, parts(product_.rows - corner.row, kBandRows));
      job_.lines = parts(columns_of(corner), job_.depth * kLineColumns) * job_.depth;
      plan_prefetches(corner);
      for (int band = 0; band < job_.bands; ++band) dequantise(corner, band);
      multiply(corner);
    }
    release_tiles();

    float* last = workspace_.sums + (token_tiles_ - 1) * job_.height * kSumsStride;
    float* place = workspace_.sums + first_token(token_tiles_ - 1) * kSumsStride;
    if (place != last) __builtin_memmove(place, last, 4 * job_.height * kSumsStride);
    finish_tokens({workspace_.sums, kSumsStride}, product_.rows, 0, product_.tokens, product_.epilogue);
  }

 private:
  // All tiles of tokens have one height, so that one configuration serves. The last may therefore overlap the
  // one before. Its sums are kept apart until the end.
  int64_t first_token(int64_t tile) const { return min(tile * job_.height, product_.tokens - job_.height); }

  bool has_few_tokens() const { return token_tiles_ <= 2; }
  bool within(Corner corner) const { return corner.row < product_.rows && corner.column < weights_.cols; }
  int64_t columns_of(Corner corner) const { return min(kSegmentColumns, weights_.cols - corner.column); }
  static int64_t code_bytes(int64_t columns) { return parts(columns * Reader::kCodeBits, 8); }

  // With few tokens, memory is the limit, and rows are read from end to end. With many, a segment of the
  // inputs stays in the L2 cache while it meets every row of the strip.
  Corner after(Corner corner) const {
    const Corner right{corner.row, corner.column + kSegmentColumns};
    const Corner below{corner.row + kPanelRows, corner.column};
    if (has_few_tokens()) return within(right) ? right : Corner{below.row, 0};
    return within(below) ? below : Corner{0, right.column};
  }

  // Spreads the prefetches for the next panel's codes over the work on this one. With many tokens, each panel
  // also prefetches a share of the next segment's inputs.
  void plan_prefetches(Corner corner) {
    const int64_t steps = job_.lines / job_.depth * parts(token_tiles_, 2);
    const Corner next = within(after(corner)) ? after(corner) : Corner{};
    const std::byte* codes = within(after(corner))
                                 ? weights_.codes + (product_.first_row + next.row) * weights_.row_bytes
                                 : product_.upcoming;
    job_.next_weights = {{codes + code_bytes(next.column), weights_.row_bytes},
                         kPanelRows,
                         code_bytes(columns_of(next)),
                         steps + job_.bands * job_.lines / kTileLines};
    if (has_few_tokens()) return;
    const Corner right{0,
                       corner.column + kSegmentColumns < weights_.cols ? corner.column + kSegmentColumns : 0};
    const int64_t share = parts(product_.tokens, parts(product_.rows, kPanelRows));
    const int64_t token = corner.row / kPanelRows * share;
    job_.next_inputs = {{input(token, right.column), job_.input_stride},
                        min(share, product_.tokens - token),
                        columns_of(right) * Math::kInputBytes,
                        steps};
  }

  const std::byte* input(int64_t token, int64_t column) const {
    return product_.packed + token * job_.input_stride + column * Math::kInputBytes;
  }

  [[gnu::noinline]] void dequantise(Corner corner, int which) {
    const Band& band = bands_[corner.row / kBandRows + which];
    const int run_shift = run_shift_;
    const int64_t columns = parts(columns_of(corner), kBlockColumns) * kBlockColumns;
    Floats* scales = workspace_.panel.scales[which];
    if (grouped_) band.read_scales(corner.column, run_shift, ((columns - 1) >> run_shift) + 1, scales);

    Reader reader = reader_;  // a copy can stay in registers
    Words* lines = workspace_.panel.lines[which];
    for (int64_t first = 0; first < columns; first += kBlockColumns) {
      const int64_t offset = code_bytes(corner.column + first);
      Words words[kTileLines];
      band.read_block(offset, code_bytes(weights_.cols) - offset, words);
      TELQUEL_UNROLL for (int i = 0; i < kTileLines; ++i, lines += Reader::kSpread) {
        const int64_t column = i * kWordColumns;
        if (column % kSmallestGroup == 0 && (column & ((1 << run_shift) - 1)) == 0)
          reader.open(band, corner.column + first + column, scales[(first + column) >> run_shift]);
        reader.expand(words[i], lines);
      }
      job_.next_weights.fetch(Reader::kSpread);
      for (int i = 0; grouped_ && i < Reader::kSpread; ++i) next_groups_.fetch();
    }
  }

  void multiply(Corner corner) {
    job_.first_segment = corner.column == 0;
    job_.input_scales = PackedToken<Math>::scales_offset(weights_.cols) + corner.column / kLongestRun * 4 -
                        corner.column * Math::kInputBytes;
    for (int64_t tile = 0; tile < token_tiles_; tile += 2) {
      job_.token_tiles = min(2, token_tiles_ - tile);
      for (int i = 0; i < 2; ++i) job_.inputs[i] = input(first_token(tile + i), corner.column);
      job_.sums = workspace_.sums + tile * job_.height * kSumsStride + corner.row;
      job_.run_lines > 0 ? multiply_scaled<Math>(job_) : multiply_unscaled<Math>(job_);
    }
  }

  Reader reader_;
  Band bands_[kTallStripRows / kBandRows];
  const Product& product_;
  const Weights& weights_;
  TileWorkspace& workspace_;
  bool grouped_;
  int run_shift_;
  int64_t token_tiles_;
  TileJob job_{};
  GroupPrefetcher next_groups_;
};

template <class Reader>
void multiply_on_tiles(const Product& product) {
  TileProduct<Reader>(product).run();
}

}  // namespace telquel::cpu::TELQUEL_BUILD
