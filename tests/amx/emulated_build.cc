// The AMX kernels, compiled for any processor. Each function of backends/cpu/simd/amx.h is plain code here.

#define TELQUEL_BUILD emulated_amx

#include <cmath>
#include <cstring>

#include "amx/emulated_tiles.h"
#include "backends/cpu/kernels/vector.h"
#include "backends/cpu/simd/amx_types.h"
#include "base/numbers.h"

// Vectors of 64 bytes do not fit this build's registers, so unrolling would only lengthen its compilation.
#undef TELQUEL_UNROLL
#undef TELQUEL_INLINE
#define TELQUEL_UNROLL
#define TELQUEL_INLINE inline

namespace telquel::cpu::emulated_amx {
namespace {

thread_local testing::EmulatedTiles tile_unit;

void configure_tiles(const TileConfig& config) { tile_unit.configure(&config); }
void release_tiles() { tile_unit.release(); }

template <int kTile>
void zero_tile() {
  tile_unit.zero(kTile);
}

template <int kTile>
void load_tile(const void* p, int64_t stride) {
  tile_unit.load(kTile, p, stride);
}

template <int kTile>
void load_tile_once(const void* p, int64_t stride) {
  tile_unit.load(kTile, p, stride);
}

template <int kTile>
void store_tile(void* p, int64_t stride) {
  tile_unit.store(kTile, p, stride);
}

template <int kC, int kA, int kB>
void multiply_bf16_tiles() {
  tile_unit.multiply_bf16(kC, kA, kB);
}

template <int kC, int kA, int kB>
void multiply_int8_tiles() {
  tile_unit.multiply_int8(kC, kA, kB);
}

// Returns the line whose i-th element is element(i).
template <class Line, class Element>
Line line_of(const Element& element) {
  Line line{};
  for (size_t i = 0; i < sizeof line / sizeof line[0]; ++i) line[i] = element(i);
  return line;
}

Floats fused_multiply_add(Floats a, Floats b, Floats c) {
  return line_of<Floats>([&](size_t i) { return std::fma(a[i], b[i], c[i]); });
}

Words load_quarters(const std::byte* p, int64_t stride) {
  return line_of<Words>([&](size_t i) { return load<uint32_t>(p + i / 4 * stride + i % 4 * 4); });
}

Words gather_words(const void* p, Words offsets) {
  const auto* bytes = static_cast<const std::byte*>(p);
  return line_of<Words>([&](size_t i) { return load<uint32_t>(bytes + static_cast<int32_t>(offsets[i])); });
}

Halves permute_halves(Halves table, Halves index) {
  return line_of<Halves>([&](size_t i) { return table[index[i] % 32]; });
}

Bytes permute_bytes(Bytes first, Bytes second, Bytes index) {
  const Bytes tables[] = {first, second};
  return line_of<Bytes>([&](size_t i) { return tables[index[i] / 64 % 2][index[i] % 64]; });
}

Halves subtract_saturating(Halves a, Halves b) {
  return line_of<Halves>([&](size_t i) { return a[i] > b[i] ? a[i] - b[i] : 0; });
}

Halves round_line_to_bf16(Floats first, Floats second) {
  return line_of<Halves>([&](size_t i) {
    return float_to_bf16(testing::EmulatedTiles::flushed(i < 16 ? first[i] : second[i - 16]));
  });
}

Floats widen_low_f16(Words words) {
  return line_of<Floats>([&](size_t i) { return f16_to_float(static_cast<uint16_t>(words[i])); });
}

}  // namespace
}  // namespace telquel::cpu::emulated_amx

// The kernels need the instructions above.
#include "backends/cpu/kernels/amx/table.h"

namespace telquel::testing {

const cpu::KernelTable& emulated_amx_kernels() {
  static const cpu::KernelTable kKernels =
      cpu::emulated_amx::with_tiles<cpu::portable_kernels>("amx+emulated");
  return kKernels;
}

}  // namespace telquel::testing
