#pragma once

#include "backends/cpu/kernels/rows.h"

// Matrix products, for any encoding and any number of tokens.
//
// An output is summed in one order, which depends on the matrix's width alone. Columns lie across the
// lanes; one vector of sums runs along a segment of the row; its lanes are then added, and the segments
// are added in turn. A few tokens multiply the weights as they stream from memory. Many tokens multiply a
// panel that is decoded once. Both feed the same operands to the same tile, so they give the same bits.
//
// A Reader turns one block of a row's codes into kSteps operands:
//   Math                    how they are multiplied
//   kCodeBits               per weight
//   operand(block, step)    exact: a weight is never rounded
//   Order::column(slot)     which column of the block each number of the operands is

namespace telquel::cpu::TELQUEL_BUILD {

inline constexpr int kTileRows = 4;
inline constexpr int64_t kMostStreamedTokens = 2 * kTileTokens;
static_assert(kTokenTile % kTileTokens == 0 && kTokenBlock % kTokenTile == 0);

// The packed input is [tile][step][token of the tile], with zeros past the last column.
template <class Math, int kSteps>
int64_t packed_bytes(int64_t cols) {
  return parts(cols, kSteps * Math::kColumns) * kSteps * sizeof(Vec);
}

template <class Math, int kSteps, class Order>
void pack(const float* x, int64_t cols, int64_t token, int64_t tokens, std::byte* packed) {
  constexpr int kBlock = kSteps * Math::kColumns;
  constexpr bool kInOrder = [] {
    for (int slot = 0; slot < kBlock; ++slot) {
      if (Order::column(slot) != slot) return false;
    }
    return true;
  }();
  const int64_t tile_start = token - token % kTileTokens;
  const int64_t tile_tokens = min(kTileTokens, tokens - tile_start);
  auto* out =
      reinterpret_cast<typename Math::Operand*>(packed + tile_start * packed_bytes<Math, kSteps>(cols)) +
      token % kTileTokens;
  for (int64_t start = 0; start < cols; start += kBlock) {
    const float* block = x + start;
    int64_t count = cols - start;
    float ordered[kBlock];
    if constexpr (!kInOrder) {
      for (int slot = 0; slot < kBlock; ++slot) {
        ordered[slot] = Order::column(slot) < count ? block[Order::column(slot)] : 0;
      }
      block = ordered;
      count = kBlock;
    }
    for (int step = 0; step < kSteps; ++step, out += tile_tokens) {
      *out = Math::from_floats(block + step * Math::kColumns, count - step * Math::kColumns);
    }
  }
}

template <class Math, int kTokens>
struct Tile {
  using Operand = typename Math::Operand;
  Vec sums[kTokens][kTileRows] = {};

  // weights(row) is that row's operand; x holds one operand per token.
  template <class RowOperand>
  TELQUEL_INLINE void add(const RowOperand& weights, const Operand* x) {
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const Operand w = weights(r);
      TELQUEL_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][r] = Math::multiply_add(w, x[t], sums[t][r]);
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
  int64_t rows;
  int64_t offset = 0;

  TELQUEL_INLINE void fetch(int64_t lines) {
    for (; lines > 0 && rows > 0; --lines) {
      __builtin_prefetch(row + offset, 0, 2);
      if ((offset += kCacheLine) < row_bytes) continue;
      offset = 0;
      row += row_stride;
      --rows;
    }
  }
};

template <class Math, int kTokens>
[[gnu::noinline]] void multiply_panel(const typename Math::Operand* panel, int64_t rows, int64_t steps,
                                      const typename Math::Operand* x, const std::byte* next_x,
                                      bool first_segment, float* sums, Prefetcher& weights, int64_t lines) {
  constexpr int64_t kNextBytesPerStep = kTileTokens * sizeof(Vec) * kTileRows / kStripRows;
  for (int64_t row = 0; row < rows; row += kTileRows) {
    Tile<Math, kTokens> tile;
    for (int64_t step = 0; step < steps; ++step, panel += kTileRows, next_x += kNextBytesPerStep) {
      __builtin_prefetch(next_x, 0, 2);
      tile.add([&](int r) { return panel[r]; }, x + step * kTokens);
    }
    tile.reduce(first_segment, sums + row);
    weights.fetch(lines);
  }
}

template <class Reader>
class Multiplier {
  using Math = typename Reader::Math;
  using Operand = typename Math::Operand;
  static constexpr int kSteps = Reader::kSteps;
  static constexpr int64_t kBlockColumns = kSteps * Math::kColumns;
  static constexpr int64_t kBlockBytes = kBlockColumns * Reader::kCodeBits / 8;

 public:
  static void multiply(const Product& product) {
    const Multiplier multiplier(product);
    product.tokens <= kMostStreamedTokens ? multiplier.stream() : multiplier.through_panels();
  }

 private:
  explicit Multiplier(const Product& product)
      : p_(product),
        blocks_(parts(product.weights.cols, kBlockColumns)),
        whole_blocks_(product.weights.cols / kBlockColumns),
        segment_blocks_(parts(blocks_, parts(blocks_, kSegmentBytes / (kSteps * sizeof(Vec))))) {}

  // Rows past the end repeat the last one; their sums are never used.
  const std::byte* codes(int64_t row) const {
    return p_.weights.codes + (p_.first_row + min(row, p_.rows - 1)) * p_.weights.row_bytes;
  }

  // The operands of the tile that starts at `token`, from `block` on.
  const Operand* input(int64_t token, int64_t block) const {
    return reinterpret_cast<const Operand*>(p_.packed) +
           (token * blocks_ + block * min(kTileTokens, p_.tokens - token)) * kSteps;
  }

  // What follows a row may be unmapped, or NaN, so a partial last block is read from a padded copy.
  struct Tail {
    std::byte codes[kBlockBytes] = {};
  };
  Tail tail(int64_t row) const {
    Tail copy;
    __builtin_memcpy(copy.codes, codes(row) + whole_blocks_ * kBlockBytes,
                     parts(p_.weights.cols % kBlockColumns * Reader::kCodeBits, 8));
    return copy;
  }

  void stream() const {
    for (int64_t row = 0; row < p_.rows; row += kTileRows) {
      for (int64_t token = 0; token < p_.tokens; token += kTileTokens) {
        with_count<kTileTokens>(p_.tokens - token, [&](auto n) { stream_tile<n.kCount>(row, token); });
      }
    }
    finish_tokens({p_.workspace->sums, kStripRows}, p_.rows, 0, p_.tokens, p_.epilogue);
  }

  template <int kTokens>
  void stream_tile(int64_t row, int64_t token) const {
    const std::byte* rows[kTileRows];
    TELQUEL_UNROLL for (int r = 0; r < kTileRows; ++r) rows[r] = codes(row + r);
    // Four rows at once defeat the hardware prefetcher; the rows that follow are asked for in address order.
    const std::byte* ahead = rows[0] + max(kTileRows * p_.weights.row_bytes, 8192);
    const Operand* x = input(token, 0);
    for (int64_t first = 0; first < blocks_; first += segment_blocks_) {
      Tile<Math, kTokens> tile;
      const int64_t end = min(first + segment_blocks_, whole_blocks_);
      for (int64_t block = first; block < end; ++block) {
        TELQUEL_UNROLL for (int64_t i = 0; i < kTileRows * kBlockBytes; i += kCacheLine) {
          __builtin_prefetch(ahead + block * kTileRows * kBlockBytes + i, 0, 2);
        }
        TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step, x += kTokens) {
          tile.add([&](int r) { return Reader::operand(rows[r] + block * kBlockBytes, step); }, x);
        }
      }
      if (end < min(first + segment_blocks_, blocks_)) {
        const Tail tails[kTileRows] = {tail(row), tail(row + 1), tail(row + 2), tail(row + 3)};
        TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step, x += kTokens) {
          tile.add([&](int r) { return Reader::operand(tails[r].codes, step); }, x);
        }
      }
      tile.reduce(first == 0, p_.workspace->sums + token * kStripRows + row);
    }
  }

  // The panel is [tile of rows][step][row of the tile].
  void decode_panel(int64_t first, int64_t end, Operand* panel) const {
    for (int64_t row = 0; row < parts(p_.rows, kTileRows) * kTileRows; ++row) {
      Operand* out = panel + (row - row % kTileRows) * (end - first) * kSteps + row % kTileRows;
      const auto decode = [&](const std::byte* block) {
        TELQUEL_UNROLL for (int step = 0; step < kSteps; ++step, out += kTileRows)* out =
            Reader::operand(block, step);
      };
      const std::byte* start = codes(row);
      for (int64_t block = first; block < min(end, whole_blocks_); ++block)
        decode(start + block * kBlockBytes);
      if (end > whole_blocks_) decode(tail(row).codes);
    }
  }

  void through_panels() const {
    auto* panel = reinterpret_cast<Operand*>(p_.workspace->panel);
    for (int64_t first = 0; first < blocks_; first += segment_blocks_) {
      const int64_t end = min(first + segment_blocks_, blocks_);
      decode_panel(first, end, panel);
      Prefetcher next{end < blocks_ ? codes(0) + end * kBlockBytes : p_.upcoming, p_.weights.row_bytes,
                      segment_blocks_ * kBlockBytes, kStripRows};
      const int64_t tiles = parts(p_.tokens, kTileTokens) * parts(p_.rows, kTileRows);
      const int64_t lines = parts(kStripRows * parts(next.row_bytes, kCacheLine), tiles);
      for (int64_t token = 0; token < p_.tokens; token += kTileTokens) {
        const int64_t end_token = min(token + kTileTokens, p_.tokens);
        const Operand* next_x = end_token < p_.tokens ? input(end_token, first) : input(0, end % blocks_);
        float* sums = p_.workspace->sums + token * kStripRows;
        with_count<kTileTokens>(end_token - token, [&](auto n) {
          multiply_panel<Math, n.kCount>(panel, p_.rows, (end - first) * kSteps, input(token, first),
                                         reinterpret_cast<const std::byte*>(next_x), first == 0, sums, next,
                                         lines);
        });
        if (end == blocks_)
          finish_tokens({p_.workspace->sums, kStripRows}, p_.rows, token, end_token, p_.epilogue);
      }
    }
  }

  const Product& p_;
  int64_t blocks_;
  int64_t whole_blocks_;
  int64_t segment_blocks_;
};

template <class Reader>
constexpr MatrixKernel matrix_kernel() {
  using Math = typename Reader::Math;
  return {Math::kName, packed_bytes<Math, Reader::kSteps>, pack<Math, Reader::kSteps, typename Reader::Order>,
          Multiplier<Reader>::multiply};
}

}  // namespace telquel::cpu::TELQUEL_BUILD
