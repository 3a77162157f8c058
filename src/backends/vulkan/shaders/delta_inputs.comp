#version 460
// Prepares the inputs of delta_rule.comp. Workgroup x is the row, and y is the key head. It writes the
// normalised query and key, each zero-padded to `padded_dim`, and then (decay, beta, 0, 0) for each value
// head that the key head serves.

#include "common.glsl"
layout(local_size_x_id = 0) in;
#include "functions.glsl"
#include "reduce.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows queries;
  Rows keys;
  Rows a;
  Rows b;
  Address a_log;
  Address dt_bias;
  uint key_dim;
  uint padded_dim;
  uint group;  // value heads per key head
};

// A GPU's log() is inaccurate near 1, so log(1 + small) comes from a series when `small` is close to 0.
float softplus(float x) {
  const float small = exp(-abs(x));
  const float series = small * (1 - small * (1.0 / 2 - small * (1.0 / 3 - small / 4)));
  return max(x, 0) + (small > 0.03 ? log(1 + small) : series);
}

void normalise(Rows x, float factor, uint first_output) {
  const uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * key_dim;
  const uint thread = gl_LocalInvocationIndex, threads = gl_WorkGroupSize.x;
  float squares = 0;
  for (uint i = thread; i < key_dim; i += threads)
    squares += load(x, row, first + i) * load(x, row, first + i);
  const float scale = factor / sqrt(workgroup_sum(squares) + 1e-6);
  for (uint i = thread; i < padded_dim; i += threads)
    store(y, row, first_output + i, i < key_dim ? load(x, row, first + i) * scale : 0.0);
}

void main() {
  const uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * (2 * padded_dim + 4 * group);
  normalise(queries, 1 / sqrt(float(key_dim)), first);
  normalise(keys, 1, first + padded_dim);
  for (uint i = gl_LocalInvocationIndex; i < group; i += gl_WorkGroupSize.x) {
    const uint head = gl_WorkGroupID.y * group + i;
    const float time_step = softplus(load(a, row, head) + Floats(dt_bias).at[head]);
    OutQuads(row_address(y, row)).at[(first + 2 * padded_dim) / 4 + i] =
        vec4(exp(-exp(Floats(a_log).at[head]) * time_step), sigmoid(load(b, row, head)), 0, 0);
  }
}
