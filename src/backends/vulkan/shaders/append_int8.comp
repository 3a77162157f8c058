#version 460
// Append to an int8 cache: see CacheInfo::is_int8. Workgroup x is the token, and y is the head. Each thread
// quantises one quad, which suffices for the widest head that attention takes.

#include "common.glsl"
layout(local_size_x = kThreads) in;
#include "cache.glsl"
#include "reduce.glsl"
#include "rounding.glsl"

layout(push_constant) uniform Arguments {
  Rows x;
  Address batch;
  Address cache_address;
};

void main() {
  const uint row = gl_WorkGroupID.x, head = gl_WorkGroupID.y, quad = gl_LocalInvocationIndex;
  const Cache target = Caches(cache_address).at[0];
  const uint head_quads = ceil_div(target.head_dim, 4);

  vec4 values;
  uint largest = 0;  // compared as integers, among which a NaN is the largest
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    values[i] = 4 * quad + i < target.head_dim ? load(x, row, head * target.head_dim + 4 * quad + i) : 0.0;
    largest = max(largest, floatBitsToUint(values[i]) & 0x7FFFFFFFu);
  }
  const float scale = divide(uintBitsToFloat(workgroup_max(largest)), 127);
  if (quad >= head_quads) return;

  const bool is_normal = floatBitsToUint(scale) >= 0x00800000u && floatBitsToUint(scale) < 0x7F800000u;
  uint codes = 0;
  [[unroll]] for (uint i = 0; i < 4; ++i)
    codes |= (is_normal ? uint(int(roundEven(divide(values[i], scale)))) & 0xFFu : 0u) << 8 * i;
  const Address place =
      cache_row(target, batch, row, position_of(batch, row)) + head * (head_quads + 1) * target.quad_step;
  OutWords(place + quad * target.quad_step).at[0] = codes;
  if (quad == 0) OutFloats(place + head_quads * target.quad_step).at[0] = scale;
}
