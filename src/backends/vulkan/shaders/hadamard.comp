#version 460
// The Walsh-Hadamard transform. Workgroup x is the row, and y is a group of kSize values.

#include "common.glsl"

layout(local_size_x = kThreads) in;
layout(constant_id = 0) const uint kSize = 128;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  float scale;
};

shared float values[kSize];

void main() {
  const uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * kSize, thread = gl_LocalInvocationIndex;
  for (uint i = thread; i < kSize; i += kThreads) values[i] = load(x, row, first + i);
  barrier();
  [[dont_unroll]] for (uint apart = 1; apart < kSize; apart *= 2) {
    for (uint pair = thread; pair < kSize / 2; pair += kThreads) {
      const uint i = 2 * pair - (pair & (apart - 1));
      const float a = values[i], b = values[i + apart];
      values[i] = a + b;
      values[i + apart] = a - b;
    }
    barrier();
  }
  for (uint i = thread; i < kSize; i += kThreads) store(y, row, first + i, values[i] * scale);
}
