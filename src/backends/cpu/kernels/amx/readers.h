#pragma once

#include "backends/cpu/kernels/amx/band.h"
#include "backends/cpu/kernels/code_tables.h"

// A tile reader dequantises one weight format, exactly. It is given a vector with one 32-bit word of codes
// from each of 16 rows, and writes kSpread lines of a tile of weights:
//
//   Math, kCodeBits            how the lines are multiplied; the bits of a weight
//   open(band, column, scale)  called where a run starts, to take up its zero points or scales
//   expand(words, lines)       the columns come out in the order that SpreadOrder describes
//   kAppliesScales             if not set, the product applies any scales to each run's sums

namespace telquel::cpu::TELQUEL_BUILD {

template <class MathType, int kBits>
struct TileReader {
  using Math = MathType;
  static constexpr int kCodeBits = kBits;
  static constexpr int kSpread = 8 * Math::kInputBytes / kBits;
  static constexpr bool kAppliesScales = false;

  explicit TileReader(const Weights& /*weights*/) {}
  TELQUEL_INLINE void open(const Band& /*band*/, int64_t /*column*/, const Floats& /*scale*/) {}
};

struct Bf16TileReader : TileReader<Bf16Tiles, 16> {
  using TileReader::TileReader;
  TELQUEL_INLINE static void expand(Words words, Words* lines) { lines[0] = words; }
};

struct Fp8TileReader : TileReader<Bf16Tiles, 8> {
  explicit Fp8TileReader(const Weights& weights) : TileReader(weights) {
    const Fp8Table& table = fp8_table(weights.type);
    for (int i = 0; i < 2; ++i) {
      low[i] = load<Bytes>(table.low + i * kLineBytes);
      high[i] = load<Bytes>(table.high + i * kLineBytes);
    }
  }

  TELQUEL_INLINE void expand(Words words, Words* lines) const {
    const Words low_bytes = words_of(permute_bytes(low[0], low[1], bytes_of(words)));
    const Words high_bytes =
        words_of(permute_bytes(high[0], high[1], bytes_of(words))) | (words & 0x80808080);
    lines[0] = (low_bytes & 0x00FF00FF) | (high_bytes << 8 & ~0x00FF00FFU);
    lines[1] = (low_bytes >> 8 & 0x00FF00FF) | (high_bytes & ~0x00FF00FFU);
  }

  Bytes low[2];
  Bytes high[2];
};

// The even (0) or the odd (1) nibbles of each word, less their zero points, as signed bytes.
TELQUEL_INLINE Words centred_nibbles(Words words, int odd, Bytes zeros) {
  return words_of(bytes_of(words >> 4 * odd & 0x0F0F0F0F) - zeros);
}

// Reads 4-bit integers, and FP4 with scales that ScaledFp4TileReader does not take.
struct NibbleTileReader : TileReader<Bf16Tiles, 4> {
  explicit NibbleTileReader(const Weights& weights)
      : TileReader(weights), integers(weights.type == Codes::kInt4) {
    static constexpr NibbleTable kE2M1 = make_nibble_table([](int i) { return e2m1_to_float(i % 16); });
    static constexpr NibbleTable kSigned = make_nibble_table([](int i) { return i < 16 ? i : i - 32; });
    table = load<Halves>(integers ? kSigned.values : kE2M1.values);
  }

  TELQUEL_INLINE void open(const Band& band, int64_t column, const Floats& /*scale*/) {
    if (integers) zeros = band.read_zeros(column);
  }

  TELQUEL_INLINE void expand(Words words, Words* lines) const {
    TELQUEL_UNROLL for (int i = 0; i < kSpread; ++i) {
      lines[i] =
          words_of(permute_halves(table, halves_of(centred_nibbles(words, i % 2, zeros) >> i / 2 * 8)));
    }
  }

  bool integers;
  Halves table;
  Bytes zeros{};
};

// Reads MXFP4 and NVFP4. An FP4 value has two significant bits and these scales have at most four, so their
// product is exact in bf16, and the sums need no scaling.
//
// The product is formed on the bits. An FP4 magnitude is 2^e or 1.5 * 2^e, so the product's bits are those of
// the scale or of 1.5 times the scale, with e added to the exponent. The table holds the sign and the
// exponent of the value times 2^125, and a fraction of all ones for the factor 1.5. Masking turns that
// fraction into the difference between the bits of 1.5 * scale and of the scale. A saturating subtraction
// then replaces 2^125 by the scale, and leaves zero unchanged. A scale above 2^125 counts as 2^125.
struct ScaledFp4TileReader : TileReader<Bf16Tiles, 4> {
  static constexpr bool kAppliesScales = true;

  static bool reads(const Weights& weights) { return weights.scales.bytes_each == 1; }

  static consteval NibbleTable make_table() {
    NibbleTable table =
        make_nibble_table([](int i) { return i % 8 == 0 ? 0 : e2m1_to_float(i % 16) * 0x1p125F; });
    for (uint16_t& value : table.values) value |= (value & 0x7F) != 0 ? 0x7F : 0;
    return table;
  }

  explicit ScaledFp4TileReader(const Weights& weights) : TileReader(weights) {
    static constexpr NibbleTable kTable = make_table();
    table = load<Halves>(kTable.values);
  }

  TELQUEL_INLINE void open(const Band& /*band*/, int64_t /*column*/, const Floats& scale) {
    const auto in_both_halves = [](Words high) { return halves_of(high | high >> 16); };
    const Words magnitude = words_of(scale) & 0x7FFFFFFF;
    const Words difference = words_of(scale * 1.5F) - words_of(scale);
    mask = in_both_halves(magnitude != 0 ? difference | 0xFF800000 : Words{});
    excess = subtract_saturating(halves_of(Words{} + (252 << 7) * 0x10001), in_both_halves(magnitude));
    sign_flips = words_of(reinterpret_cast<Ints>(scale) >> 31) & 0x88888888;
  }

  TELQUEL_INLINE void expand(Words words, Words* lines) const {
    TELQUEL_UNROLL for (int i = 0; i < kSpread; ++i) {
      const Halves largest = permute_halves(table, halves_of((words ^ sign_flips) >> 4 * i));
      lines[i] = words_of(subtract_saturating(largest & mask, excess));
    }
  }

  Halves table;
  Halves mask{};
  Halves excess{};
  Words sign_flips{};  // for negative scales
};

struct NibbleInInt8TileReader : TileReader<Int8Tiles, 4> {
  using TileReader::TileReader;

  TELQUEL_INLINE void open(const Band& band, int64_t column, const Floats& /*scale*/) {
    zeros = band.read_zeros(column);
  }

  TELQUEL_INLINE void expand(Words words, Words* lines) const {
    TELQUEL_UNROLL for (int i = 0; i < kSpread; ++i) lines[i] = centred_nibbles(words, i, zeros);
  }

  Bytes zeros{};
};

struct ByteTileReader : TileReader<Int8Tiles, 8> {
  explicit ByteTileReader(const Weights& weights)
      : TileReader(weights), sign_flips(weights.twos_complement ? 0 : 0x80808080) {}

  TELQUEL_INLINE void expand(Words words, Words* lines) const { lines[0] = words ^ sign_flips; }

  uint32_t sign_flips;
};

}  // namespace telquel::cpu::TELQUEL_BUILD
