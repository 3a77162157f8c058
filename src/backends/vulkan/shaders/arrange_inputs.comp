#version 460
// Permutes and pads the inputs to match a matrix whose columns are sorted by group or padded. Workgroup x is
// the row, or with experts the slot (a row paired with one of its experts).

#include "common.glsl"
#include "matrix.glsl"

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Rows routes;
  Address matrices;
  uint slots_per_input;
};

void main() {
  const uint slot = gl_WorkGroupID.x, column = gl_WorkGroupID.y * kThreads + gl_LocalInvocationIndex;
  if (column >= y.width) return;
  const bool is_routed = routes.address != 0;
  const Matrix m = Matrices(matrices).at[is_routed ? expert_of(routes, slot) : 0];
  const uint group = column / m.cols, source = is_routed && group > 0 ? kNone : input_of(m, column % m.cols);
  store(y, slot, column, source == kNone ? 0 : load(x, slot / slots_per_input, group * m.inputs + source));
}
