#pragma once

#include "backends/cpu/kernels/packing.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/streaming_matmul.h"

#ifdef TELQUEL_HAS_BYTE_PAIRS
#include "backends/cpu/kernels/pairs.h"
#endif

// Matrix products, for any encoding and any number of tokens.
//
// An output is summed in one order, which depends on the matrix alone. Columns lie across the lanes; one
// vector of sums runs along a segment of the row; its lanes are then added, and the segments are added in
// turn. A few tokens multiply the weights as they stream from memory. Many tokens multiply a panel that is
// decoded once. Every route feeds the same operands to the same tile, so they give the same bits.

namespace telquel::cpu::TELQUEL_BUILD {

template <class Reader>
void multiply(const Product& product) {
  constexpr int kMostTokensInRuns = min(4, kTileTokens);
  const Strip<Reader> strip(product);
#ifdef TELQUEL_HAS_BYTE_PAIRS
  if constexpr (Reader::Math::kExtraInputs > 0) {
    if (product.tokens > 2 * kTileTokens) return through_pairs(strip);
  }
#endif
  if (product.tokens > 2 * kTileTokens) return through_panels(strip);
  if (product.tokens > kMostTokensInRuns || !has_no_edges(strip)) return stream_segments(strip);
  with_count<kMostTokensInRuns>(product.tokens, [&](auto n) {
    if constexpr (n.kCount == 1) {
      product.spare_caches ? stream_one_token<true>(strip) : stream_one_token<false>(strip);
    } else {
      stream_runs<n.kCount, kTileRows, false>(strip);
    }
  });
}

// Each of the Specialists takes the matrices that its reads(weights) accepts, and Reader takes the rest. They
// must all have the same Order.
template <class Reader, class... Specialists>
const MatrixKernel* matrix_kernel() {
  using Packing = Packer<typename Reader::Math, Reader::kSteps, typename Reader::Order>;
  static constexpr auto kMultiply = [](const Product& product) {
    auto* chosen = multiply<Reader>;
    ((chosen = Specialists::reads(product.weights) ? multiply<Specialists> : chosen), ...);
    chosen(product);
  };
  static constexpr MatrixKernel kKernel{Reader::Math::kName, Packing::bytes, Packing::pack, kMultiply};
  return &kKernel;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
