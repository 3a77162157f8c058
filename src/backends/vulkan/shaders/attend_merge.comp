#version 460
// Merges the partial softmaxes of the spans of keys. Workgroup x is the token, and y is the head.

#include "attention.glsl"

void main() {
  const Cache keys = Caches(keys_address).at[0];
  const uint row = gl_WorkGroupID.x, head = gl_WorkGroupID.y, quad = gl_LocalInvocationIndex;
  const uint head_quads = ceil_div(keys.head_dim, 4), spans = ceil_div(key_count(keys, row), kThreads);
  if (quad >= head_quads) return;
  Softmax merged = start(head);
  for (uint span = 0; span < spans; ++span) {
    Quads partial = Quads(partial_of(row, head, span, head_quads));
    const vec2 norm = partial.at[head_quads].xy;
    merged = merge(merged, Softmax(norm.x, norm.y, partial.at[quad]));
  }
  finish(merged, row, head, quad, keys.head_dim);
}
