#pragma once

#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/reader.h"
#include "backends/cpu/kernels/rows.h"
#include "backends/cpu/kernels/tile.h"

// Matrix products, for any encoding and any number of tokens.
//
// An output is summed in one order, which depends on the matrix alone. Columns lie across the lanes; one
// vector of sums runs along a segment of the row; its lanes are then added, and the segments are added in
// turn. A few tokens multiply the weights as they stream from memory. Many tokens multiply a panel that is
// decoded once. Both feed the same operands to the same tile, so they give the same bits.

namespace telquel::cpu::TELQUEL_BUILD {

// A line that passes by the outer caches stays in the first alone, so it must be used soon.
TELQUEL_INLINE void prefetch(const std::byte* line, bool pass_by) {
  pass_by ? __builtin_prefetch(line, 0, 0) : __builtin_prefetch(line);
}

template <class Reader>
class Multiplier {
  using Math = typename Reader::Math;
  using Operand = typename Math::Operand;
  using Block = typename Reader::Block;
  static constexpr int kSteps = Reader::kSteps;
  static constexpr int64_t kBlockColumns = kSteps * Math::kColumns;
  static constexpr int64_t kBlockBytes = kBlockColumns * Reader::kCodeBits / 8;
  static constexpr int kInputs = kSteps + Math::kExtraInputs;  // per block and token
  static constexpr int64_t kSegmentBlocks = kSegmentBytes / (kInputs * sizeof(Vec));
  static constexpr int kPanelRows = Reader::kScalesSums ? kScaledRows : kTileRows;
  static constexpr int kPanelSteps = kSteps + (Reader::kScalesSums ? 1 : 0);
  static_assert(kStripRows * kSegmentBlocks * kPanelSteps * sizeof(Vec) <= sizeof(ProductWorkspace::panel));
  static constexpr int64_t kPrefetchBytes = 8192;
  static constexpr int64_t kMostStreamedTokens = 2 * kTileTokens;

 public:
  static void multiply(const Product& product) {
    const Multiplier multiplier(product);
    if constexpr (kSteps == 1) {
      constexpr int64_t kMostSegments = kStripRows * kSegmentBytes / sizeof(Tile<Math, 1>);
      const bool fits = multiplier.whole_blocks_ == multiplier.blocks_ &&
                        multiplier.blocks_ <= kMostSegments * kSegmentBlocks;
      if (product.tokens == 1 && fits) return multiplier.stream_rows();
    }
    product.tokens <= kMostStreamedTokens ? multiplier.stream() : multiplier.through_panels();
  }

 private:
  // One row's part of a segment.
  struct Source {
    const std::byte* codes;
    const uint8_t* zeros;
    alignas(
        64) float scales[Reader::kHasGroups ? kSegmentBlocks * kBlockColumns / kSmallestGroup + kLanes : 1];
    std::byte tail[kBlockBytes];
  };

  explicit Multiplier(const Product& product)
      : p_(product),
        w_(product.weights),
        epilogue_(product.epilogue),
        blocks_(parts(w_.cols, kBlockColumns)),
        whole_blocks_(w_.cols / kBlockColumns),
        segment_blocks_(parts(blocks_, parts(blocks_, kSegmentBlocks))) {
    reader_.prepare(w_);
    epilogue_.scale *= Reader::kUnit;
  }

  int64_t group_of(int64_t block) const { return block * kBlockColumns >> w_.group_shift; }

  // Rows past the end repeat the last one; their sums are never used.
  TELQUEL_INLINE void point(Source& source, int64_t strip_row, int64_t first, int64_t end) const {
    const int64_t row = p_.first_row + min(strip_row, p_.rows - 1);
    source.codes = w_.codes + row * w_.row_bytes;
    if constexpr (Reader::kHasGroups) {
      const int64_t last_group = (end * kBlockColumns - 1) >> w_.group_shift;
      widen_scales(w_, w_.first_group_row + row, group_of(first), last_group + 1 - group_of(first),
                   source.scales);
      source.zeros =
          w_.zeros == nullptr ? nullptr : w_.zeros + (w_.first_group_row + row) * w_.groups + group_of(first);
    }
    // What follows a row may be unmapped, or NaN, so a partial last block is read from a padded copy.
    if (end > whole_blocks_) {
      __builtin_memset(source.tail, 0, kBlockBytes);
      __builtin_memcpy(source.tail, source.codes + whole_blocks_ * kBlockBytes,
                       parts(w_.cols % kBlockColumns * Reader::kCodeBits, 8));
    }
  }

  TELQUEL_INLINE Block open(const Reader& reader, const Source& source, const std::byte* codes,
                            int64_t group) const {
    if constexpr (Reader::kHasGroups) {
      return reader.open(codes, source.scales + group,
                         source.zeros == nullptr ? nullptr : source.zeros + group);
    }
    return reader.open(codes, nullptr, nullptr);
  }

  // The operands of the tile that starts at `token`, from `block` on.
  const Operand* input(int64_t token, int64_t block) const {
    return reinterpret_cast<const Operand*>(p_.packed) +
           (token * blocks_ + block * min(kTileTokens, p_.tokens - token)) * kInputs;
  }

  // With one operand to a cache line, a single sum keeps up with memory. So one token takes the rows one at
  // a time, and reads in address order, which memory serves fastest.
  void stream_rows() const {
    auto* tiles = reinterpret_cast<Tile<Math, 1>*>(p_.workspace->panel);  // one for each segment
    const Operand* x = input(0, 0);
    const bool pass_by = p_.spare_caches;
    for (int64_t row = 0; row < p_.rows; row += kTileRows) {
      for (int r = 0; r < kTileRows; ++r) {
        const std::byte* codes = w_.codes + (p_.first_row + min(row + r, p_.rows - 1)) * w_.row_bytes;
        for (int64_t block = 0, segment = 0; block < blocks_; ++segment) {
          Vec sum{};
          for (const int64_t end = min(block + segment_blocks_, blocks_); block < end;
               ++block, codes += kBlockBytes) {
            prefetch(codes + kPrefetchBytes, pass_by);
            sum = Math::multiply_add(Reader::operand(codes, 0), x[block], sum);
          }
          tiles[segment].sums[0][r] = sum;
        }
      }
      for (int64_t segment = 0; segment * segment_blocks_ < blocks_; ++segment) {
        tiles[segment].reduce(segment == 0, p_.workspace->sums + row);
      }
    }
    finish_tokens({p_.workspace->sums, kStripRows}, p_.rows, 0, 1, epilogue_);
  }

  void stream() const {
    for (int64_t row = 0; row < p_.rows; row += kTileRows) {
      for (int64_t first = 0; first < blocks_; first += segment_blocks_) {
        const int64_t end = min(first + segment_blocks_, blocks_);
        Source sources[kTileRows];
        for (int r = 0; r < kTileRows; ++r) point(sources[r], row + r, first, end);
        for (int64_t token = 0; token < p_.tokens; token += kTileTokens) {
          with_count<kTileTokens>(p_.tokens - token, [&](auto n) {
            stream_tile<n.kCount>(sources, first, end, input(token, first),
                                  p_.workspace->sums + token * kStripRows + row);
          });
        }
      }
    }
    finish_tokens({p_.workspace->sums, kStripRows}, p_.rows, 0, p_.tokens, epilogue_);
  }

  template <int kTokens>
  [[gnu::noinline]] void stream_tile(const Source* sources, int64_t first, int64_t end, const Operand* x,
                                     float* sums) const {
    constexpr int kRows = kTokens <= 2 ? kTileRows : kPanelRows;
    const Reader reader = reader_;
    // Four rows at once defeat the hardware prefetcher; the rows that follow are asked for in address order.
    const std::byte* ahead = sources[0].codes + max(kTileRows * w_.row_bytes, kPrefetchBytes);
    const bool pass_by = p_.spare_caches && kTileRows * w_.row_bytes <= kPrefetchBytes;
    const std::byte* rows[kTileRows];
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = sources[r].codes;
    Tile<Math, kTokens, kRows> tiles[kTileRows / kRows];
    for (int64_t block = first; block < end; ++block) {
      int64_t offset = block * kBlockBytes;
      const std::byte* wanted = ahead + kTileRows * offset;
      if (block == whole_blocks_) [[unlikely]] {
        TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = sources[r].tail;
        offset = 0;
      }
      TELQUEL_UNROLL for (int first_row = 0; first_row < kTileRows; first_row += kRows) {
        auto& tile = tiles[first_row / kRows];
        Block blocks[kRows];
        TELQUEL_UNROLL for (int r = 0; r < kRows; ++r) {
          blocks[r] = open(reader, sources[first_row + r], rows[first_row + r] + offset,
                           group_of(block) - group_of(first));
        }
        const auto operand = [&](int r, int step) __attribute__((always_inline)) {
          // Spread over the operands, because a burst of prefetches stalls the arithmetic behind it.
          constexpr int kOperandsPerLine = kSteps * kCacheLine / kBlockBytes;
          const int done = first_row * kSteps + step * kRows + r;
          if (done % kOperandsPerLine == 0) prefetch(wanted + done / kOperandsPerLine * kCacheLine, pass_by);
          return reader.operand(blocks[r], step);
        };
        if constexpr (Reader::kScalesSums) {
          tile.template add_scaled<kSteps>(operand, [&](int r) { return blocks[r].scale; }, x);
        } else {
          TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step) {
            tile.add([&](int r) __attribute__((always_inline)) { return operand(r, step); },
                     x + step * kTokens);
          }
        }
      }
      x += kInputs * kTokens;
    }
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; r += kRows) tiles[r / kRows].reduce(first == 0, sums + r);
  }

  void decode_panel(int64_t first, int64_t end, Operand* panel) const {
    const Reader reader = reader_;
    for (int64_t row = 0; row < parts(p_.rows, kTileRows) * kTileRows; ++row) {
      Source source;
      point(source, row, first, end);
      Operand* out = panel + (row - row % kPanelRows) * (end - first) * kPanelSteps + row % kPanelRows;
      for (int64_t block = first; block < end; ++block) {
        const std::byte* codes = block < whole_blocks_ ? source.codes + block * kBlockBytes : source.tail;
        const Block opened = open(reader, source, codes, group_of(block) - group_of(first));
        TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step) out[step * kPanelRows] =
            reader.operand(opened, step);
        if constexpr (Reader::kScalesSums) store(out + kSteps * kPanelRows, opened.scale);
        out += kPanelSteps * kPanelRows;
      }
    }
  }

  void through_panels() const {
    auto* panel = reinterpret_cast<Operand*>(p_.workspace->panel);
    const int64_t segment_bytes = segment_blocks_ * kBlockBytes;
    const int64_t tiles = parts(p_.tokens, kTileTokens) * parts(p_.rows, kTileRows);
    for (int64_t first = 0; first < blocks_; first += segment_blocks_) {
      const int64_t end = min(first + segment_blocks_, blocks_);
      decode_panel(first, end, panel);
      Prefetcher next_panel{
          end < blocks_ ? w_.codes + p_.first_row * w_.row_bytes + end * kBlockBytes : p_.upcoming,
          w_.row_bytes, segment_bytes, parts(kStripRows * parts(segment_bytes, kCacheLine), tiles)};
      PanelJob<Math> job{panel, p_.rows, (end - first) * kSteps, first == 0};
      for (int64_t token = 0; token < p_.tokens; token += kTileTokens) {
        const int64_t end_token = min(token + kTileTokens, p_.tokens);
        job.x = input(token, first);
        job.next_x = end_token < p_.tokens ? input(end_token, first) : input(0, end % blocks_);
        job.sums = p_.workspace->sums + token * kStripRows;
        with_count<kTileTokens>(end_token - token, [&](auto n) {
          if constexpr (Reader::kScalesSums) {
            multiply_scaled_panel<Math, n.kCount, kSteps>(job, next_panel);
          } else {
            multiply_panel<Math, n.kCount>(job, next_panel);
          }
        });
        if (end == blocks_)
          finish_tokens({p_.workspace->sums, kStripRows}, p_.rows, token, end_token, epilogue_);
      }
    }
  }

  const Product& p_;
  const Weights& w_;
  Reader reader_;
  Epilogue epilogue_;
  int64_t blocks_;
  int64_t whole_blocks_;
  int64_t segment_blocks_;
};

// WithZeros, if it differs, reads the matrices that have zero points. It must have the same Order.
template <class Reader, class WithZeros = Reader>
const MatrixKernel* matrix_kernel() {
  using Packing = Packer<typename Reader::Math, Reader::kSteps, typename Reader::Order>;
  static constexpr auto kMultiply = [](const Product& product) {
    (product.weights.zeros != nullptr ? Multiplier<WithZeros>::multiply
                                      : Multiplier<Reader>::multiply)(product);
  };
  static constexpr MatrixKernel kKernel{Reader::Math::kName, Packing::bytes, Packing::pack, kMultiply};
  return &kKernel;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
