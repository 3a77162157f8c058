#version 460
// Converts a matrix product's input to operands for cooperative matrices, with a scale for each group.
// Workgroup x is the row, and y is the group. Inputs that were rounded to FP8 become their FP8 codes again.
// Others become f16, scaled by a power of two that keeps them in range.

#include "common.glsl"
layout(local_size_x = kThreads) in;
#include "reduce.glsl"
#include "rounding.glsl"

layout(push_constant) uniform Arguments {
  Rows operands;
  Rows x;
  Address scales;
  Rounding rounding;
  uint operand_bytes;
};

uint e4m3_bits(float code) {
  const uint bits = floatBitsToUint(code);
  const uint magnitude = abs(code) < 1.0 / 64 ? uint(abs(code) * 512) : (bits >> 20 & 0x7FFu) - (120 << 3);
  return (bits >> 24 & 0x80u) | (isnan(code) ? 0x7Fu : magnitude);
}

void main() {
  const uint row = gl_WorkGroupID.x, thread = gl_LocalInvocationIndex;
  const uint first = gl_WorkGroupID.y * rounding.group / 4;
  const uint end = min(first + rounding.group / 4, x.width / 4);
  Quads values = Quads(row_address(x, row));
  OutWords words = OutWords(row_address(operands, row));

  vec4 largests = vec4(0);
  for (uint q = first + thread; q < end; q += kThreads) largests = max(largests, abs(values.at[q]));
  const float largest = workgroup_max(max(max(largests.x, largests.y), max(largests.z, largests.w)));
  const bool is_fp8 = rounding.rule != kUnrounded;
  const float scale = is_fp8 ? scale_for(rounding, largest) : power_of_two_from(max(largest, 1e-20)) / 16384;
  if (thread == 0) OutFloats(scales).at[row * gl_NumWorkGroups.y + gl_WorkGroupID.y] = scale;

  for (uint q = first + thread; q < end; q += kThreads) {
    vec4 codes = values.at[q];
    // packHalf2x16 may truncate, so the values are first rounded to numbers that f16 holds exactly.
    [[unroll]] for (uint i = 0; i < 4; ++i)
      codes[i] =
          is_fp8 ? code_for(rounding, codes[i], scale) : round_to(codes[i] / scale, 65504, 1.0 / 16384, 10);
    if (operand_bytes == 1) {
      words.at[q] =
          e4m3_bits(codes.x) | e4m3_bits(codes.y) << 8 | e4m3_bits(codes.z) << 16 | e4m3_bits(codes.w) << 24;
    } else {
      words.at[2 * q] = packHalf2x16(codes.xy);
      words.at[2 * q + 1] = packHalf2x16(codes.zw);
    }
  }
}
