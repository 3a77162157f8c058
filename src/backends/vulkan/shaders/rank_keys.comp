#version 460
// The first half of SelectKeys: scores each key, and stores rank_of(score). Workgroup x is the token, and y
// is a group of kThreads keys.

#include "common.glsl"
#include "cache.glsl"
#include "key_scores.glsl"

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows ranks;
  Rows x;
  Rows head_weights;  // absent if they are all 1
  Address batch;
  Address keys_address;
  uint first_row;
  uint all_heads;
};

void main() {
  const Cache keys = Caches(keys_address).at[0];
  const uint row = first_row + gl_WorkGroupID.x, count = finished_rows(keys, batch, row);
  if (gl_WorkGroupID.y * kThreads >= count) return;
  const uint index = gl_WorkGroupID.y * kThreads + gl_LocalInvocationIndex;
  const Address key = cache_row(keys, batch, row, min(index, count - 1));

  float score = 0;
  for (uint first = 0; first < all_heads; first += kHeads) {
    const uint heads = min(kHeads, all_heads - first);
    barrier();
    stage_queries(x, row, first, heads, keys.head_dim);
    barrier();
    const vec4 products = score_key(keys, key);
    [[unroll]] for (uint h = 0; h < kHeads; ++h) {
      // lavapipe may execute a load in a branch that no thread takes, so the address must be valid even
      // without head weights. In that case this loads from `x` and ignores the result.
      const float weight = load(head_weights.address != 0 ? head_weights : x, row, first + min(h, heads - 1));
      if (h < heads) score += (head_weights.address != 0 ? weight : 1.0) * max(products[h], 0);
    }
  }
  if (index < count) OutWords(row_address(ranks, gl_WorkGroupID.x)).at[index] = rank_of(score);
}
