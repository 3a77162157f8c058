// Shared code for the Attend and AttendShared ops. A token's keys, the recent ones and then the compressed or
// picked ones, are cut into spans of kThreads, and the spans' softmaxes are merged from first to last. So the
// results are bit-identical whether one workgroup takes all spans, or each span has its own and attend_merge
// follows.

#include "common.glsl"
#include "cache.glsl"

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows x;
  Rows picks;
  Address batch;
  Address keys_address;
  Address values_address;
  Address summaries_address;
  Address sinks;
  Address partials;  // [row][head][span]: the head's vec4 sums, then a vec4 with the highest score and total
  uint most_spans;
  uint heads;
  uint kv_heads;
  float scale;
  uint skips_first;
  uint block;  // of block-sparse attention, or 0
};

struct Softmax {
  float highest;
  float total;
  vec4 sum;
};

uint recent_count(Cache keys, uint row) {
  if (block != 0) return (position_of(batch, row) + 1) % block;
  return min(max(position_of(batch, row) + 1 - skips_first, 1), keys.window);
}

uint key_count(Cache keys, uint row) {
  if (block != 0)
    return recent_count(keys, row) + min((position_of(batch, row) + 1) / block, picks.width) * block;
  if (summaries_address == 0) return recent_count(keys, row);
  const uint finished = finished_rows(Caches(summaries_address).at[0], batch, row);
  return recent_count(keys, row) + (picks.address != 0 ? min(finished, picks.width) : finished);
}

// Starts a head's softmax from its attention sink, if any. Without sinks, `batch` is read as a dummy address,
// because lavapipe may execute a uniform load even in a branch that no thread takes.
Softmax start(uint head) {
  const float sink = Floats(sinks != 0 ? sinks + 4 * head : batch).at[0];
  return Softmax(sinks != 0 ? sink : kLowest, sinks != 0 ? 1 : 0, vec4(0));
}

Softmax merge(Softmax a, Softmax b) {
  const float highest = max(a.highest, b.highest);
  precise float a_share = exp(a.highest - highest), b_share = exp(b.highest - highest);
  precise float total = a.total * a_share + b.total * b_share;
  precise vec4 sum = a.sum * a_share + b.sum * b_share;
  return Softmax(highest, total, sum);
}

Address partial_of(uint row, uint head, uint span, uint head_quads) {
  return partials + Address((row * heads + head) * most_spans + span) * (16 * (head_quads + 1));
}

void finish(Softmax softmax, uint row, uint head, uint quad, uint head_dim) {
  precise vec4 result = softmax.sum * (1 / softmax.total);
  [[unroll]] for (uint i = 0; i < 4; ++i) {
    if (4 * quad + i < head_dim) store(y, row, head * head_dim + 4 * quad + i, result[i]);
  }
}
