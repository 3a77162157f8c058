#version 460
// RMSNorm and LayerNorm. Workgroup x is the row, and y is a group of values that is normalised together.

#include "common.glsl"
layout(local_size_x_id = 0) in;
#include "reduce.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Address weights;
  Address bias;
  uint group;
  uint centred;
  float epsilon;
  float weight_offset;
  uint weight_count;
};

void main() {
  const uint row = gl_WorkGroupID.x, first = gl_WorkGroupID.y * group;
  const uint thread = gl_LocalInvocationIndex, threads = gl_WorkGroupSize.x;
  float mean = 0, squares = 0;
  if (centred != 0) {
    for (uint i = thread; i < group; i += threads) mean += load(x, row, first + i);
    mean = workgroup_sum(mean) / float(group);
  }
  for (uint i = thread; i < group; i += threads) {
    const float value = load(x, row, first + i) - mean;
    squares += value * value;
  }
  const float scale = 1 / sqrt(workgroup_sum(squares) / float(group) + epsilon);
  for (uint i = thread; i < group; i += threads) {
    float value = (load(x, row, first + i) - mean) * scale;
    value *= weight_offset + (weights != 0 ? Floats(weights).at[first % weight_count + i] : 1.0);
    if (bias != 0) value += Floats(bias).at[first % weight_count + i];
    store(y, row, first + i, value);
  }
}
