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
};

#include "element.glsl"

float element(uint row, uint column) {
  const Cache source = Caches(cache_address).at[0];
  const uint end = position_of(batch, row) + 1;
  float sum = bias != 0 ? Floats(bias).at[column] : 0.0;
  for (uint p = end - min(end, tap_count); p < end; ++p) {
    const float tap = Floats(taps).at[(column + 1) * tap_count + p - end];
    sum += tap * Floats(cache_row(source, batch, row, p)).at[column];
  }
  return sum;
}
