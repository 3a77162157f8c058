#version 460

#include "common.glsl"
#include "cache.glsl"

layout(push_constant) uniform Arguments {
  Rows y;
  Address batch;
  Address values_address;
  Address scores_address;
  Address bias;  // 0 for a mean, which is a softmax of equal scores
  uint block;
  uint blocks;  // how many blocks of tokens are pooled: 2 with overlap, otherwise 1
};

#include "element.glsl"

float element(uint row, uint column) {
  const uint end = position_of(batch, row) + 1;
  if (end % block != 0) return 0;
  const Cache values = Caches(values_address).at[0], scores = Caches(scores_address).at[0];
  float highest = kLowest, total = 0, sum = 0;
  for (uint p = end - min(end, blocks * block); p < end; ++p) {
    const uint c = blocks == 2 && p >= end - block ? y.width + column : column;
    float score = 0;
    if (bias != 0) {
      score = Floats(cache_row(scores, batch, row, p)).at[c] +
              Floats(bias).at[p % block * blocks * y.width + c];
    }
    const float raised = max(highest, score), kept = exp(highest - raised), weight = exp(score - raised);
    total = total * kept + weight;
    sum = sum * kept + weight * Floats(cache_row(values, batch, row, p)).at[c];
    highest = raised;
  }
  return sum / total;
}
