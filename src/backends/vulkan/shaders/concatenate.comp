#version 460

#include "common.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Rows a;
  Rows b;
};

#include "element.glsl"

float element(uint row, uint column) {
  return column < a.width ? load(a, row, column) : load(b, row, column - a.width);
}
