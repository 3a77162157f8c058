#version 460
// The ops RoundToFp8 and RoundToFp4. Workgroup x is the row, and y is a group that shares a scale. With
// experts, x is a pair of a row and one of its experts, and each expert has its own rounding.

#include "common.glsl"
layout(local_size_x = kThreads) in;
#include "reduce.glsl"
#include "rounding.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Rows routes;
  Address roundings;
  uint slots_per_input;
  uint spared;
};

void main() {
  const uint slot = gl_WorkGroupID.x, row = slot / slots_per_input, thread = gl_LocalInvocationIndex;
  const Rounding rounding = Roundings(roundings).at[routes.address != 0 ? expert_of(routes, slot) : 0];
  const uint rounded = x.width - spared;
  const uint first = gl_WorkGroupID.y * rounding.group, end = min(first + rounding.group, rounded);

  float largest = 0;
  for (uint c = first + thread; c < end; c += kThreads) largest = max(largest, abs(load(x, row, c)));
  const float scale = scale_for(rounding, workgroup_max(largest));
  for (uint c = first + thread; c < end; c += kThreads) {
    const float value = load(x, row, c);
    store(y, slot, c, rounding.rule == kUnrounded ? value : code_for(rounding, value, scale) * scale);
  }
  for (uint c = rounded + thread; first == 0 && c < x.width; c += kThreads)
    store(y, slot, c, load(x, row, c));
}
