#pragma once

#include "backends/cpu/kernels/amx/matmul.h"
#include "backends/cpu/kernels/amx/readers.h"

// Include this after simd/amx.h, or after its emulation.

namespace telquel::cpu::TELQUEL_BUILD {

// As in matrix_kernel(), each of the Specialists is a faster reader for the matrices that it accepts.
template <class Reader, class... Specialists>
const MatrixKernel* tile_kernel() {
  using Packed = PackedToken<typename Reader::Math>;
  static constexpr auto kMultiply = [](const Product& product) {
    auto* chosen = multiply_on_tiles<Reader>;
    ((chosen = Specialists::reads(product.weights) ? multiply_on_tiles<Specialists> : chosen), ...);
    chosen(product);
  };
  static constexpr MatrixKernel kKernel{.arithmetic = Reader::Math::kName,
                                        .packed_bytes = Packed::bytes,
                                        .pack = Packed::template pack<Reader::kSpread>,
                                        .multiply = kMultiply,
                                        .strip_rows = kTallStripRows};
  return &kKernel;
}

inline const MatrixKernel* bf16_tile_product(Codes codes, int64_t /*group*/) {
  switch (codes) {
    case Codes::kBf16:
      return tile_kernel<Bf16TileReader>();
    case Codes::kE4M3:
    case Codes::kE5M2:
      return tile_kernel<Fp8TileReader>();
    case Codes::kInt4:
      return tile_kernel<NibbleTileReader>();
    case Codes::kE2M1:
      return tile_kernel<NibbleTileReader, ScaledFp4TileReader>();
    default:
      return nullptr;
  }
}

// 4-bit weights in groups shorter than kLongestRun are left to the bf16 tiles, which are more accurate and
// have no more scales to apply. Such 8-bit weights are left to the vector kernels.
template <const KernelTable& (*kVectorKernels)()>
const MatrixKernel* int8_tile_product(Codes codes, int64_t group) {
  if (codes == Codes::kInt4 && group >= kLongestRun) return tile_kernel<NibbleInInt8TileReader>();
  if (codes != Codes::kInt8) return nullptr;
  return group >= kLongestRun ? tile_kernel<ByteTileReader>() : kVectorKernels().int8_product(codes, group);
}

inline int64_t bf16_tile_peak(int64_t rounds) {
  constexpr int64_t kOperationsEach = 2 * kTileLines * kBandRows * (kLineBytes / 2);
  const Floats line = Floats{} + 0.001234567F;
  configure_tiles(tile_shapes(kTileLines, kTileLines));
  load_tile<kInputTiles>(&line, 0);
  load_tile<kWeightTiles>(&line, 0);
  for (int64_t round = 0; round < rounds / 4; ++round) {
    multiply_bf16_tiles<0, kInputTiles, kWeightTiles>();
    multiply_bf16_tiles<1, kInputTiles, kWeightTiles>();
    multiply_bf16_tiles<2, kInputTiles, kWeightTiles>();
    multiply_bf16_tiles<3, kInputTiles, kWeightTiles>();
  }
  release_tiles();
  return rounds / 4 * 4 * kOperationsEach;
}

// Returns a copy of the vector kernels, with the bf16 and int8 matrix products moved to tiles.
template <const KernelTable& (*kVectorKernels)()>
KernelTable with_tiles(const char* name) {
  KernelTable kernels = kVectorKernels();
  kernels.name = name;
  kernels.bf16_product = bf16_tile_product;
  kernels.int8_product = int8_tile_product<kVectorKernels>;
  kernels.bf16_peak = bf16_tile_peak;
  return kernels;
}

}  // namespace telquel::cpu::TELQUEL_BUILD
