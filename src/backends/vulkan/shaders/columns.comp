#version 460
// Copies: Columns, Repeat, Input and, with the batch, TakeOutputs.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Address batch;
  uint first;
  uint count;
  uint period;
};

#include "element.glsl"

float element(uint row, uint column) {
  return load(x, batch != 0 ? row_of_output(batch, row) : row, column / count * period + first + column % count);
}
