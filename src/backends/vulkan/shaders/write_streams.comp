#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows streams;
  Rows weights;
  Rows written;
};

#include "element.glsl"

float element(uint row, uint column) {
  const uint n = y.width / written.width, j = column / written.width, c = column % written.width;
  float sum = load(weights, row, n + j) * load(written, row, c);
  for (uint i = 0; i < n; ++i)
    sum += load(weights, row, (2 + i) * n + j) * load(streams, row, i * written.width + c);
  return sum;
}
