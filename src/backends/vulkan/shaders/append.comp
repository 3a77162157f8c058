#version 460

#include "common.glsl"
#include "cache.glsl"

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows x;
  Address batch;
  Address cache_address;
};

// Rounds to nearest, ties to even. NaN stays NaN.
uint to_bf16(float value) {
  const uint bits = floatBitsToUint(value);
  return (bits & 0x7FFFFFFFu) > 0x7F800000u ? bits >> 16 | 0x40u : (bits + 0x7FFFu + (bits >> 16 & 1)) >> 16;
}

void main() {
  const uint row = gl_WorkGroupID.x, quad = gl_WorkGroupID.y * kThreads + gl_LocalInvocationIndex;
  const Cache target = Caches(cache_address).at[0];
  const uint end = position_of(batch, row) + 1;
  if (quad >= target.quads || end % target.tokens_per_row != 0) return;

  const uint head_quads = ceil_div(target.head_dim, 4), head = quad / head_quads;
  const uint first = quad % head_quads * 4;
  vec4 values;
  [[unroll]] for (uint i = 0; i < 4; ++i)
    values[i] = first + i < target.head_dim ? load(x, row, head * target.head_dim + first + i) : 0.0;
  const Address place =
      cache_row(target, batch, row, end / target.tokens_per_row - 1) + quad * target.quad_step;
  if (target.quad_bytes == 16) {
    OutQuads(place).at[0] = values;
  } else {
    OutWords(place).at[0] = to_bf16(values.x) | to_bf16(values.y) << 16;
    OutWords(place).at[1] = to_bf16(values.z) | to_bf16(values.w) << 16;
  }
}
