#version 460
// A workgroup takes a row (x) and a group (y).

#include "common.glsl"
#include "functions.glsl"
layout(local_size_x = kThreads) in;
#include "reduce.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows keys;
  Rows queries;
  uint group;
};

void main() {
  const uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * group;
  float match = 0;
  for (uint i = gl_LocalInvocationIndex; i < group; i += kThreads)
    match += load(keys, row, first + i) * load(queries, row, first + i);
  match = workgroup_sum(match) / sqrt(float(group));
  // Unlike max() and sign(), this lets a NaN through.
  const float root = sqrt(abs(match) < 1e-6 ? 1e-6 : abs(match));
  const float gate = sigmoid(match == 0 ? 0 : match < 0 ? -root : root);
  if (gl_LocalInvocationIndex == 0) store(y, row, gl_WorkGroupID.y, gate);
}
