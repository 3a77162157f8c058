#version 460

#include "common.glsl"
#include "cache.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Address batch;
  Address cache_address;
  Address taps;
  Address bias;
  uint tap_count;
  uint dilation;
};

#include "element.glsl"

float element(uint row, uint column) {
  const Cache source = Caches(cache_address).at[0];
  const uint position = position_of(batch, row);
  float sum = bias != 0 ? Floats(bias).at[column] : 0.0;
  for (uint left = min(position / dilation + 1, tap_count); left > 0; --left) {
    const float tap = Floats(taps).at[(column + 1) * tap_count - left];
    sum += tap * Floats(cache_row(source, batch, row, position - (left - 1) * dilation)).at[column];
  }
  return sum;
}
