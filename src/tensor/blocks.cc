#include "tensor/blocks.h"

#include <array>
#include <bit>
#include <cmath>

#include "base/numbers.h"
#include "tensor/code_books.h"

// Each function's comment lists the fields of a block, in order. `d` is the block's scale, an f16, and the
// sizes in brackets are bytes. The K and IQ types have 256 columns in a block, and a small integer scale for
// each sub-block of 16 or 32 columns.

namespace telquel {
namespace {

// The fields of one block, by their byte offset.
class BlockFields {
 public:
  explicit BlockFields(const std::byte* block) : block_(block) {}

  int u8(int at) const { return load_unaligned<uint8_t>(block_ + at); }
  int i8(int at) const { return load_unaligned<int8_t>(block_ + at); }
  int u16(int at) const { return load_unaligned<uint16_t>(block_ + at); }
  uint32_t u32(int at) const { return load_unaligned<uint32_t>(block_ + at); }
  float f16(int at) const { return f16_to_float(u16(at)); }

  // Returns element `index` of an array of `bits`-bit numbers. The first `stride` elements take the lowest
  // bits of `stride` bytes, the next ones the bits above those, and so on until those bytes are full.
  int packed(int at, int bits, int stride, int index) const {
    const int per_byte = 8 / bits;
    const int layer = index / stride;
    return u8(at + layer / per_byte * stride + index % stride) >> (layer % per_byte * bits) &
           ((1 << bits) - 1);
  }

 private:
  const std::byte* block_;
};

float times(float scale, int code) { return scale * static_cast<float>(code); }

// d, codes[16]
float q4_0(BlockFields b, int col) { return times(b.f16(0), b.packed(2, 4, 16, col) - 8); }

// d, minimum, codes[16]
float q4_1(BlockFields b, int col) { return times(b.f16(0), b.packed(4, 4, 16, col)) + b.f16(2); }

// d, fifth bits[4], low bits[16]
float q5_0(BlockFields b, int col) {
  return times(b.f16(0), (b.packed(6, 4, 16, col) | b.packed(2, 1, 1, col) << 4) - 16);
}

// d, minimum, fifth bits[4], low bits[16]
float q5_1(BlockFields b, int col) {
  return times(b.f16(0), b.packed(8, 4, 16, col) | b.packed(4, 1, 1, col) << 4) + b.f16(2);
}

// d, codes[32]
float q8_0(BlockFields b, int col) { return times(b.f16(0), b.i8(2 + col)); }

// a scale and a minimum of four bits for each sub-block[16], codes[64], d, the minimums' scale
float q2_k(BlockFields b, int col) {
  const int pair = b.u8(col / 16);
  return times(times(b.f16(80), pair & 15), b.packed(16, 2, 32, col)) - times(b.f16(82), pair >> 4);
}

// third bits[32], low bits[64], the scales' low bits[8], their high bits[4], d
float q3_k(BlockFields b, int col) {
  const int scale = (b.packed(96, 4, 8, col / 16) | b.packed(104, 2, 4, col / 16) << 4) - 32;
  return times(times(b.f16(108), scale), (b.packed(32, 2, 32, col) | b.packed(0, 1, 32, col) << 2) - 4);
}

// Q4_K and Q5_K start with: d, the minimums' scale, and 12 bytes for eight scales and eight minimums of six
// bits. The first four of each have a byte to themselves. The others have their low bits in the last four
// bytes, and their high bits on top of the first four's.
float with_scale_and_minimum(BlockFields b, int col, int code) {
  const int sub = col / 32;
  const auto six_bits = [&](int kind) {
    const int own = b.u8(4 + 4 * kind + sub % 4);
    return sub < 4 ? own & 63 : (b.u8(12 + sub % 4) >> 4 * kind & 15) | own >> 6 << 4;
  };
  return times(times(b.f16(0), six_bits(0)), code) - times(b.f16(2), six_bits(1));
}

// the scales above[16], codes[128]
float q4_k(BlockFields b, int col) { return with_scale_and_minimum(b, col, b.packed(16, 4, 32, col)); }

// the scales above[16], fifth bits[32], low bits[128]
float q5_k(BlockFields b, int col) {
  return with_scale_and_minimum(b, col, b.packed(48, 4, 32, col) | b.packed(16, 1, 32, col) << 4);
}

// low bits[128], high bits[64], scales[16], d
float q6_k(BlockFields b, int col) {
  const int code = b.packed(0, 4, 64, col) | b.packed(128, 2, 32, col) << 4;
  return times(times(b.f16(208), b.i8(192 + col / 16)), code - 32);
}

// d, codes[16]
float iq4_nl(BlockFields b, int col) { return times(b.f16(0), kIq4Values[b.packed(2, 4, 16, col)]); }

// d, the scales' high bits[2], their low bits[4], codes[128]
float iq4_xs(BlockFields b, int col) {
  const int scale = (b.packed(4, 4, 1, col / 32) | b.packed(2, 2, 1, col / 32) << 4) - 32;
  return times(times(b.f16(0), scale), kIq4Values[b.packed(8, 4, 16, col)]);
}

// An E8M0 scale, codes[16]. GGUF has no NaN among its scales: 255 is the next power of two.
float mxfp4(BlockFields b, int col) {
  return std::ldexp(e2m1_to_float(b.packed(1, 4, 16, col)), b.u8(0) - 127);
}

// An unsigned E4M3 scale for each 16 columns[4], codes[32]. GGUF reads the scale that would be a NaN as 0.
float nvfp4(BlockFields b, int col) {
  const int scale = b.u8(col / 16) & 0x7F;
  return scale == 0x7F ? 0 : e4m3_to_float(scale) * e2m1_to_float(b.packed(4, 4, 8, col));
}

// The weight of an IQ2 or IQ3 type: d * unit * (2 * scale + 1) * magnitude, negated if bit col % 8 of `signs`
// is set.
float on_grid(float d, uint32_t scale, int magnitude, uint32_t signs, int col) {
  return times(times(d, static_cast<int>(2 * scale + 1)),
               (signs >> col % 8 & 1) != 0 ? -magnitude : magnitude);
}

// Some types store seven signs for eight weights. The eighth makes the number of negative weights even.
uint32_t with_eighth_sign(uint32_t bits) { return (bits & 127) | (std::popcount(bits & 127) & 1) << 7; }

// d, and for each 32 columns: indices[4], and a word of four times seven signs and a 4-bit scale
float iq2_xxs(BlockFields b, int col) {
  const int at = 2 + col / 32 * 8;
  const int point = col / 8 % 4;
  return on_grid(b.f16(0) / 8, b.u32(at + 4) >> 28, kIq2XxsGrid.points[b.u8(at + point)][col % 8],
                 with_eighth_sign(b.u32(at + 4) >> 7 * point), col);
}

// d, a 9-bit index and seven signs for each 8 columns[64], scales[8]
float iq2_xs(BlockFields b, int col) {
  const int code = b.u16(2 + col / 8 * 2);
  return on_grid(b.f16(0) / 8, b.packed(66, 4, 1, col / 16), kIq2XsGrid.points[code & 511][col % 8],
                 with_eighth_sign(code >> 9), col);
}

// d, the indices' low bits[32], signs[32], the indices' high bits[8], scales[8]
float iq2_s(BlockFields b, int col) {
  const int index = b.u8(2 + col / 8) | b.packed(66, 2, 1, col / 8) << 8;
  return on_grid(b.f16(0) / 8, b.packed(74, 4, 1, col / 16), kIq2SGrid.points[index][col % 8],
                 b.u8(34 + col / 8), col);
}

// d, indices[64], and for each 32 columns a word of four times seven signs and a 4-bit scale[32]
float iq3_xxs(BlockFields b, int col) {
  const uint32_t word = b.u32(66 + col / 32 * 4);
  return on_grid(b.f16(0) / 4, word >> 28, kIq3XxsGrid.points[b.u8(2 + col / 4)][col % 4],
                 with_eighth_sign(word >> 7 * (col / 8 % 4)), col);
}

// d, the indices' low bits[64], their high bits[8], signs[32], scales[4]
float iq3_s(BlockFields b, int col) {
  const int index = b.u8(2 + col / 4) | b.packed(66, 1, 1, col / 4) << 8;
  return on_grid(b.f16(0), b.packed(106, 4, 1, col / 32), kIq3SGrid.points[index][col % 4],
                 b.u8(74 + col / 8), col);
}

// The weight of an IQ1 type: a grid value that is shifted up or down by an eighth, and scaled.
float shifted(float d, int scale, int index, bool down, int col) {
  return times(times(d / 8, 2 * scale + 1), 8 * kIq1Grid.points[index][col % 8] + (down ? -1 : 1));
}

// d, the indices' low bits[32], and for each 32 columns: four times three high bits, a 3-bit scale and the
// shift's sign[16]
float iq1_s(BlockFields b, int col) {
  const int word = b.u16(34 + col / 32 * 2);
  const int index = b.u8(2 + col / 8) | (word >> 3 * (col / 8 % 4) & 7) << 8;
  return shifted(b.f16(0), word >> 12 & 7, index, word >> 15 != 0, col);
}

// the indices' low bits[32], three high bits and the shift's sign for each index[16], and four 16-bit words,
// each with four 3-bit scales and a quarter of d
float iq1_m(BlockFields b, int col) {
  int d = 0;
  for (int i = 0; i < 4; ++i) d |= b.u16(48 + 2 * i) >> 12 << 4 * i;
  const int high = b.packed(32, 4, 1, col / 8);
  const int scale = b.u16(48 + col / 64 * 2) >> 3 * (col / 16 % 4) & 7;
  return shifted(f16_to_float(d), scale, b.u8(col / 8) | (high & 7) << 8, high >= 8, col);
}

template <auto kWeight>
constexpr BlockLayout layout(int64_t cols, int64_t bytes) {
  return {cols, bytes, [](const std::byte* block, int col) { return kWeight(BlockFields(block), col); }};
}

// In the order of the DType enum.
constexpr std::array kBlockLayouts = {
    layout<q4_0>(32, 18),     layout<q4_1>(32, 20),    layout<q5_0>(32, 22),   layout<q5_1>(32, 24),
    layout<q8_0>(32, 34),     layout<q2_k>(256, 84),   layout<q3_k>(256, 110), layout<q4_k>(256, 144),
    layout<q5_k>(256, 176),   layout<q6_k>(256, 210),  layout<iq4_nl>(32, 18), layout<iq4_xs>(256, 136),
    layout<mxfp4>(32, 17),    layout<nvfp4>(64, 36),   layout<iq1_s>(256, 50), layout<iq1_m>(256, 56),
    layout<iq2_xxs>(256, 66), layout<iq2_xs>(256, 74), layout<iq2_s>(256, 82), layout<iq3_xxs>(256, 98),
    layout<iq3_s>(256, 110),
};
static_assert(kBlockLayouts.size() == kBlockTypes.size());

}  // namespace

const BlockLayout& block_layout(DType dtype) {
  return kBlockLayouts[static_cast<size_t>(dtype) - static_cast<size_t>(DType::kQ4_0)];
}

int64_t bytes_of(DType dtype, int64_t count) {
  if (!is_block_type(dtype)) return count * dtype_bits(dtype) / 8;
  return count / block_layout(dtype).cols * block_layout(dtype).bytes;
}

}  // namespace telquel
