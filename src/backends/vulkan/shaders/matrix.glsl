// Reads a matrix as plan/matrix_layout.h lays it out. kCodes is the first specialisation constant. A shader
// that reads weights is compiled twice: with BLOCKS for GGUF's block types, and without for the rest.

const uint kF32 = 0, kF16 = 1, kBf16 = 2, kE4M3 = 3, kE5M2 = 4;
const uint kU8 = 5, kU4 = 6, kE2M1 = 7, kU2 = 8, kE8M0 = 9;

layout(constant_id = 0) const uint kCodes = kF32;

const uint kBandRows = 16;
const uint kRunCols = 16;
const uint kStepCols = 32;

struct Matrix {
  Address codes;
  Address scales;
  Address zeros;
  Address columns;  // if the columns are sorted, the input index of each
  Address code_book;
  uint code_type;
  uint scale_type;
  uint rows;
  uint cols;  // padded to a multiple of kStepCols
  uint inputs;
  uint groups;
  uint group_cols;
  uint group_reciprocal;  // 2^32 / group_cols
  uint scale_rows;
  uint scale_phase;  // where the first row lies in its block of scale_rows
  float zero;
  float factor;
  uint block_bytes;
  uint padding;
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Matrices { Matrix at[]; };

// Returns the index of the input that a column multiplies, or kNone for padding.
uint input_of(Matrix m, uint column) {
  if (m.columns != 0) return Words(m.columns).at[column];
  return column < m.inputs ? column : kNone;
}

// E4M3 and E2M1 codes are decoded by moving their bit fields into an f16, which makes them too small by these
// factors.
const float kE4M3Unit = 256, kE2M1Unit = 16384;
vec2 two_e4m3(uint word) { return unpackHalf2x16((word & 0x00800080u) << 8 | (word & 0x007F007Fu) << 7); }
vec2 two_e2m1(uint word) { return unpackHalf2x16((word & 0x00080008u) << 12 | (word & 0x00070007u) << 9); }

#ifdef BLOCKS
#include "blocks.glsl"
#else
#include "planes.glsl"
#endif
