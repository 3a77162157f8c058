#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows streams;
  Rows weights;
  Rows written;
  uint mixes;
  float scale;
};

#include "element.glsl"

float element(uint row, uint column) {
  const uint n = y.width / written.width, j = column / written.width, c = column % written.width;
  float sum = scale * load(weights, row, mixes != 0 ? n + j : j) * load(written, row, c);
  if (mixes == 0) return sum + load(streams, row, column);
  for (uint i = 0; i < n; ++i)
    sum += load(weights, row, (2 + i) * n + j) * load(streams, row, i * written.width + c);
  return sum;
}
