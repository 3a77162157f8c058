#pragma once

#include "backends/cpu/kernels/panels.h"

// The int8 GEMM for Arm's i8mm instruction, which multiplies two rows by two tokens. A *run* is the 16 or 32
// columns that share a scale (see quantised_int8.h). A Tile's vector holds four runs of one output, whereas a
// vector here holds one run of four outputs. A run's sum is an exact integer, and is scaled and added as in a
// Tile, so the results are bit-identical to those of the paths for few tokens.

namespace telquel::cpu::TELQUEL_BUILD {

template <int kSteps>
class PairPanel {
  static constexpr int kParts = kSteps / 2;  // eight-column parts in a run
  static constexpr int kRowPairs = kTileRows / 2;
  static constexpr int kTokenPairs = kTokenTile / 2;
  static constexpr int kMostBlocks = kSegmentBytes / ((kSteps + 2) * sizeof(Vec));
  static_assert(kHalfTileRows == 2 && kLanes == 4 && kTileRows == 4);

  // The weights and scales of one block, for two rows.
  struct Rows {
    Bits parts[kParts][kLanes];
    float scales[kLanes][2];
  };

  // The int8 inputs of one run, for two tokens.
  struct Tokens {
    Bits parts[kParts];
    Bits start;
    Vec scale;
  };

 public:
  // Interleaves pairs of rows of a dequantised panel in place, as the i8mm instruction needs.
  PairPanel(Bits* panel, int64_t rows, int64_t blocks) : panel_(panel), rows_(rows), blocks_(blocks) {
    for (int64_t i = 0; i < parts(rows, kTileRows) * kRowPairs * blocks; ++i, panel += 2) {
      TELQUEL_UNROLL for (int part = 0; part < kParts; ++part, panel += 4) {
        vst4q_u32(reinterpret_cast<uint32_t*>(panel),
                  (uint32x4x4_t{{panel[0], panel[2], panel[1], panel[3]}}));
      }
      vst2q_u32(reinterpret_cast<uint32_t*>(panel), (uint32x4x2_t{{panel[0], panel[1]}}));
    }
  }

  // Multiplies the panel by up to kTokenTile tokens. x(t) is token t's packed input, with the stride between
  // its steps.
  template <class Input>
  void multiply(const Input& x, int64_t tokens, bool first_segment, float* sums, Prefetcher& next_panel) {
    for (int64_t t = 0; t < tokens; t += 2) pair_tokens(x(t), x(min(t + 1, tokens - 1)), t / 2);
    with_count<kTokenPairs>(parts(tokens, 2), [&](auto n) {
      for (int64_t row = 0; row < rows_; row += kTileRows) {
        multiply_tile<n.kCount>(row, first_segment, sums + row);
        next_panel.fetch();
      }
    });
  }

 private:
  void pair_tokens(Strided<const Bits> a, Strided<const Bits> b, int64_t pair) {
    for (int64_t block = 0; block < blocks_; ++block) {
      const auto of = [&](Strided<const Bits> x, int i) {
        return x.data[(block * (kSteps + 2) + i) * x.stride];
      };
      Bits runs[kParts + 2][kLanes];
      TELQUEL_UNROLL for (int i = 0; i < kParts; ++i) {
        transpose(of(a, 2 * i), of(a, 2 * i + 1), of(b, 2 * i), of(b, 2 * i + 1), runs[i]);
      }
      TELQUEL_UNROLL for (int i = 0; i < 2; ++i) {
        transpose(of(a, kSteps + i), of(b, kSteps + i), of(a, kSteps + i), of(b, kSteps + i),
                  runs[kParts + i]);
      }
      TELQUEL_UNROLL for (int run = 0; run < kLanes; ++run) {
        Tokens& out = tokens_[run][block][pair];
        TELQUEL_UNROLL for (int i = 0; i < kParts; ++i) out.parts[i] = runs[i][run];
        out.start = runs[kParts][run];
        out.scale = as_floats(runs[kParts + 1][run]);
      }
    }
  }

  TELQUEL_INLINE static void transpose(Bits a, Bits b, Bits c, Bits d, Bits* lanes) {
    const Bits low[2] = {vzip1q_u32(a, c), vzip1q_u32(b, d)};
    const Bits high[2] = {vzip2q_u32(a, c), vzip2q_u32(b, d)};
    lanes[0] = vzip1q_u32(low[0], low[1]);
    lanes[1] = vzip2q_u32(low[0], low[1]);
    lanes[2] = vzip1q_u32(high[0], high[1]);
    lanes[3] = vzip2q_u32(high[0], high[1]);
  }

  // Adds one run of each block. The lanes are rows 0, 0, 1, 1 by tokens 0, 1, 0, 1.
  template <int kPairs>
  TELQUEL_INLINE void add_run(int64_t row, int run, Vec (&totals)[kPairs][kRowPairs]) const {
    const auto* rows = reinterpret_cast<const std::byte*>(panel_) + row / 2 * blocks_ * sizeof(Rows);
    for (int64_t block = 0; block < blocks_; ++block, rows += sizeof(Rows)) {
      Bits weights[kRowPairs][kParts];
      Vec scales[kRowPairs];
      TELQUEL_UNROLL for (int r = 0; r < kRowPairs; ++r) {
        const std::byte* pair = rows + r * blocks_ * sizeof(Rows);
        TELQUEL_UNROLL for (int i = 0; i < kParts; ++i) {
          weights[r][i] = load<Bits>(pair + (i * kLanes + run) * sizeof(Bits));
        }
        const auto two = load<float32x2_t>(pair + sizeof(Rows::parts) + run * sizeof(float32x2_t));
        scales[r] = __builtin_shufflevector(two, two, 0, 0, 1, 1);
      }
      TELQUEL_UNROLL for (int t = 0; t < kPairs; ++t) {
        const Tokens& x = tokens_[run][block][t];
        TELQUEL_UNROLL for (int r = 0; r < kRowPairs; ++r) {
          Bits sums = x.start;
          TELQUEL_UNROLL for (int i = 0; i < kParts; ++i) sums =
              dot_byte_pairs(weights[r][i], x.parts[i], sums);
          totals[t][r] = fma(to_floats(sums) * scales[r], x.scale, totals[t][r]);
        }
      }
    }
  }

  template <int kPairs>
  [[gnu::noinline]] void multiply_tile(int64_t row, bool first_segment, float* sums) const {
    Vec runs[kLanes][kPairs][kRowPairs];
    for (int run = 0; run < kLanes; ++run) {
      Vec totals[kPairs][kRowPairs] = {};
      add_run(row, run, totals);
      TELQUEL_UNROLL for (int i = 0; i < kPairs * kRowPairs; ++i) runs[run][i / 2][i % 2] =
          totals[i / 2][i % 2];
    }
    TELQUEL_UNROLL for (int t = 0; t < kPairs; ++t) {
      // Add in the same order as sum_lanes(), for bit-identical results.
      const auto total = [&](int r) {
        return as_bits((runs[0][t][r] + runs[1][t][r]) + (runs[2][t][r] + runs[3][t][r]));
      };
      TELQUEL_UNROLL for (int odd = 0; odd < 2; ++odd, sums += kStripRows) {
        const Vec four = as_floats(alternate_lanes(total(0), total(1), odd));
        store(sums, first_segment ? four : four + load(sums));
      }
    }
  }

  const Bits* panel_;
  int64_t rows_;
  int64_t blocks_;
  Tokens tokens_[kLanes][kMostBlocks][kTokenPairs];
};

template <class Reader>
void through_pairs(const Strip<Reader>& strip) {
  const Product& product = strip.product;
  auto* panel = reinterpret_cast<Bits*>(product.workspace->panel);
  const int64_t segment_bytes = strip.segment_blocks * Strip<Reader>::kBlockBytes;
  const int64_t tiles = parts(product.tokens, kTokenTile) * parts(product.rows, kTileRows);
  for (int64_t first = 0; first < strip.blocks; first += strip.segment_blocks) {
    const int64_t end = strip.segment_end(first);
    decode_panel(strip, first, end, panel);
    PairPanel<Reader::kSteps> pairs(panel, product.rows, end - first);
    Prefetcher next_panel{strip.codes_after(end), strip.weights.row_bytes, segment_bytes,
                          parts(kStripRows * parts(segment_bytes, kCacheLine), tiles)};
    for (int64_t token = 0; token < product.tokens; token += kTokenTile) {
      const int64_t end_token = min(token + kTokenTile, product.tokens);
      const auto x = [&](int64_t t) {
        const int64_t tile = token + t - t % kTileTokens;
        return Strided<const Bits>{strip.input(tile, first) + t % kTileTokens,
                                   min(kTileTokens, product.tokens - tile)};
      };
      pairs.multiply(x, end_token - token, first == 0, strip.sums(token, 0), next_panel);
      if (end == strip.blocks) strip.finish(token, end_token);
    }
  }
}

}  // namespace telquel::cpu::TELQUEL_BUILD
