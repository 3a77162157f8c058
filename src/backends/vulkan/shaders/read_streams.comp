#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows streams;
  Rows weights;
};

#include "element.glsl"

float element(uint row, uint column) {
  float sum = 0;
  for (uint i = 0; i * y.width < streams.width; ++i)
    sum += load(weights, row, i) * load(streams, row, i * y.width + column);
  return sum;
}
