#version 460
// A strided copy, for the ops Columns, Repeat and Input. If `batch` is set, it gathers rows for TakeOutputs.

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
  const uint source = batch != 0 ? row_of_output(batch, row) : row;
  return load(x, source, column / count * period + first + column % count);
}
