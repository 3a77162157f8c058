#version 460
// Sums the outputs of a token's experts, in the order in which the router listed them.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows slots;
  uint count;
};

#include "element.glsl"

float element(uint row, uint column) {
  float sum = 0;
  for (uint i = 0; i < count; ++i) sum += load(slots, row * count + i, column);
  return sum;
}
