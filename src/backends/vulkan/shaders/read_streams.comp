#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows streams;
  Rows weights;
  uint by_channel;
  float scale;
};

#include "element.glsl"

float element(uint row, uint column) {
  float sum = 0;
  for (uint i = 0; i * y.width < streams.width; ++i) {
    const uint c = i * y.width + column;
    sum += load(weights, row, by_channel != 0 ? c : i) * load(streams, row, c);
  }
  return sum * scale;
}
