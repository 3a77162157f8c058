#pragma once

#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/stationary.h"

#ifdef TELQUEL_HAS_BYTE_PAIRS
#include "backends/cpu/kernels/pairs.h"
#endif

// Matrix products (GEMV and GEMM) for any weight format and any number of tokens. Weights stay as they are
// stored, and a Reader dequantises them on the way to the multiplier.
//
// One call multiplies a *strip* of up to kStripRows rows of weights. A row is cut into *segments*, each of at
// most kSegmentBytes of dequantised operands, and a segment into the *blocks* that a Reader opens. A *tile*
// is the sums that stay in registers: up to kTileRows rows by kTileTokens tokens.
//
// Batch invariance: an output is summed in one order, which depends on the matrix alone. The SIMD lanes hold
// different columns, and one vector accumulates a whole segment. Its lanes are then added, and the segments'
// totals are added in turn. Every code path below keeps that order, so a token's result is bit-identical in
// any batch.
//
// For example, take a BF16 matrix of 4096 columns, multiplied in f32 on AVX-512. An operand is 16 columns, a
// segment is 1024, and a full tile is 4 rows by 6 tokens. The number of tokens picks the code path:
//
//   1 to 4    stream_runs      Memory is the limit. Rows are read from end to end, a few side by side, and
//                              dequantised in registers.
//   5 to 12   stream_segments  One segment of the inputs stays in the L1 cache while it meets every row of
//                              the strip. The weights are still dequantised in registers, for each tile.
//   13 up     through_panels   Arithmetic is the limit. One segment of 64 rows is dequantised once, into a
//                              *panel* of 256 KiB, which every tile of tokens then multiplies.
//
// On each path, lane 0 of an output sums the same 64 products in a segment, in the same order. The 16 lanes
// are added to give the segment's total, and the output is ((total 0 + total 1) + total 2) + total 3.
//
// On AVX2 and NEON a tile has only 3 tokens, so stream_stationary takes 4 to 21 tokens, or 12 with integer
// sums. It dequantises a block once, and keeps it in registers while every token multiplies it.

namespace telquel::cpu::TELQUEL_BUILD {

// For up to kMostStreamedTokens tokens.
template <class Reader>
void multiply_few(Product product) {
  // An input of two int8 digits is two vectors wide, and has a sum for each.
  constexpr int kSumsEach = sizeof(typename Reader::Math::Input) > sizeof(Vec) ? 2 : 1;
  constexpr int kMostTokensInRuns = kSumsEach > 1 ? 2 : min(4, kTileTokens);
  if constexpr (Reader::kHasGroups) pad_scales(product);
  const Strip<Reader> strip(product);
  if (product.tokens > kMostTokensInRuns || !has_no_edges(strip)) {
    if constexpr (kStationary) {
      return stream_stationary(strip);
    } else {
      return stream_segments(strip);
    }
  }
  with_count<kMostTokensInRuns>(product.tokens, [&](auto n) {
    if constexpr (n.kCount == 1) {
      product.spare_caches ? stream_one_token<true>(strip) : stream_one_token<false>(strip);
    } else {
      stream_runs<n.kCount, kTileRows / kSumsEach, false>(strip);
    }
  });
}

template <class Reader>
void multiply(const Product& product) {
  if (product.tokens <= kMostStreamedTokens<Reader>) return multiply_few<Reader>(product);
#ifdef TELQUEL_HAS_BYTE_PAIRS
  if constexpr (requires { Reader::Math::kOffsets; }) return through_pairs(Strip<Reader>(product));
#endif
  through_panels(Strip<Reader>(product));
}

template <class Reader>
using PackerOf = Packer<typename Reader::Math, Reader::kSteps, typename Reader::Order>;

// Returns the kernel for a weight format. Each of the Specialists is a faster reader for the matrices that
// its reads(weights) accepts, and Reader takes the rest. They share one packed input, so they must all have
// the same Order.
template <class Reader, class... Specialists>
const MatrixKernel* matrix_kernel() {
  using Packing = PackerOf<Reader>;
  static constexpr auto kMultiply = [](const Product& product) {
    auto* chosen = multiply<Reader>;
    ((chosen = Specialists::reads(product.weights) ? multiply<Specialists> : chosen), ...);
    chosen(product);
  };
  static constexpr MatrixKernel kKernel{Reader::Math::kName, Packing::bytes, Packing::pack, kMultiply};
  return &kKernel;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
