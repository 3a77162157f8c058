#version 460
// A row of `angles` holds the cosines and then the sines, times the magnitude. The host computes them, since
// a GPU's sin() and cos() are inaccurate at large positions.

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Rows angles;
  uint interleaved;
  uint nope_dims;
  uint trailing;
  float direction;
};

#include "element.glsl"

float element(uint row, uint column) {
  const uint pairs = angles.width / 2;
  const uint i = column % (nope_dims + 2 * pairs + trailing) - nope_dims;
  const float value = load(x, row, column);
  if (i >= 2 * pairs) return value;  // not rotated; among the leading nope_dims, i has wrapped around
  const uint apart = interleaved != 0 ? 1 : pairs, pair = interleaved != 0 ? i / 2 : i % pairs;
  const float partner = i / apart % 2 == 0 ? -load(x, row, column + apart) : load(x, row, column - apart);
  return value * load(angles, row, pair) + direction * partner * load(angles, row, pairs + pair);
}
