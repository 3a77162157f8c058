#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Address weights;
  uint count;
  float factor;
  float offset;
};

#include "element.glsl"

float element(uint row, uint column) {
  const float weight = weights != 0 ? Floats(weights).at[column % count] : 1.0;
  return load(x, row, column) * factor * (offset + weight);
}
