#version 460
// Attention (see attention.glsl). Workgroup x is the token, and y is a few query heads that share a key-value
// head. z is the span of keys if spans are split; otherwise one workgroup takes every span.

#include "attention.glsl"
#include "key_scores.glsl"

shared Address value_rows[kThreads];  // 0 where there is no key
shared float value_scales[kThreads];  // of an int8 cache
shared float weights[kHeads * kThreads];
shared vec2 highest_and_total[kHeads];
shared vec4 slice_sums[kHeads * kThreads];

// Returns the address of one head in a row of the cache.
Address head_in(Cache source, Address row, uint kv_head) {
  return row + kv_head * (ceil_div(source.head_dim, 4) + (kIsInt8 ? 1 : 0)) * source.quad_step;
}

float int8_scale(Cache source, Address row, uint kv_head) {
  return Floats(head_in(source, row, kv_head) + ceil_div(source.head_dim, 4) * source.quad_step).at[0];
}

void locate(Cache keys, Cache values, uint row, uint item, out Address key, out Address value) {
  key = value = 0;
  const uint recent = recent_count(keys, row);
  if (item < recent || (block != 0 && item < key_count(keys, row))) {
    const uint position = position_of(batch, row);
    uint index = position + 1 - recent + item;
    if (item >= recent)
      index = uint(load(picks, row, (item - recent) / block)) * block + (item - recent) % block;
    if (index > position || index < min(skips_first, position)) return;
    key = cache_row(keys, batch, row, index);
    value = cache_row(values, batch, row, index);
  } else if (item < key_count(keys, row)) {
    const Cache summaries = Caches(summaries_address).at[0];
    const int index = picks.address != 0 ? int(load(picks, row, item - recent)) : int(item - recent);
    if (uint(index) < finished_rows(summaries, batch, row))
      key = value = cache_row(summaries, batch, row, index);
  }
}

// Turns each head's scores into softmax weights, with a subgroup for each head.
void exponentiate() {
  for (uint h = gl_SubgroupID; h < kHeads; h += gl_NumSubgroups) {
    float highest = kLowest, total = 0;
    for (uint i = gl_SubgroupInvocationID; i < kThreads; i += gl_SubgroupSize)
      highest = max(highest, weights[h * kThreads + i]);
    highest = subgroupMax(highest);
    for (uint i = gl_SubgroupInvocationID; i < kThreads; i += gl_SubgroupSize) {
      const float weight = value_rows[i] != 0 ? exp(weights[h * kThreads + i] - highest) : 0.0;
      weights[h * kThreads + i] = kIsInt8 ? weight * value_scales[i] : weight;
      total += weight;
    }
    total = subgroupAdd(total);
    if (subgroupElect()) highest_and_total[h] = vec2(highest, total);
  }
}

// Sums the values by their softmax weights. Each thread sums one quad (four dimensions) over a subset of the
// keys.
void weigh_values(Cache values, uint kv_head, uint count) {
  const uint thread = gl_LocalInvocationIndex, quad = thread % kQuads;
  const uint head_quads = ceil_div(values.head_dim, 4);
  vec4 sums[kHeads];
  [[unroll]] for (uint h = 0; h < kHeads; ++h) sums[h] = vec4(0);
  // Unrolled to keep four loads in flight. For an absent key, the first page is read instead and the result
  // ignored, which avoids a branch.
  const uint apart = kThreads / kQuads;
  const Address first_page = Addresses(values.buffers).at[0];
  for (uint first = thread / kQuads; first < count && quad < head_quads; first += 4 * apart) {
    [[unroll]] for (uint turn = 0; turn < 4; ++turn) {
      const uint i = first + turn * apart;
      const bool exists = value_rows[i] != 0;
      const Address row = exists ? value_rows[i] : first_page;
      const vec4 value =
          mix(vec4(0), load_quad(head_in(values, row, kv_head) + quad * values.quad_step), bvec4(exists));
      [[unroll]] for (uint h = 0; h < kHeads; ++h)
        sums[h] = fma(value, vec4(weights[h * kThreads + i]), sums[h]);
    }
  }
  [[unroll]] for (uint h = 0; h < kHeads; ++h) slice_sums[h * kThreads + thread] = sums[h];
}

void main() {
  const Cache keys = Caches(keys_address).at[0], values = Caches(values_address).at[0];
  const uint row = gl_WorkGroupID.x, thread = gl_LocalInvocationIndex;
  const uint count = key_count(keys, row), spans = ceil_div(count, kThreads);
  if (gl_WorkGroupID.z >= spans) return;

  const uint sharers = heads / kv_heads, tiles = ceil_div(sharers, kHeads);
  const uint kv_head = gl_WorkGroupID.y / tiles;
  const uint first_head = kv_head * sharers + gl_WorkGroupID.y % tiles * kHeads;
  const uint own_heads = min(kHeads, (kv_head + 1) * sharers - first_head);
  const uint head_quads = ceil_div(keys.head_dim, 4);
  stage_queries(x, row, first_head, own_heads, keys.head_dim);
  Softmax merged[kHeads];
  [[unroll]] for (uint h = 0; h < kHeads; ++h) merged[h] = start(min(first_head + h, heads - 1));

  for (uint span = gl_WorkGroupID.z; span < spans; span += gl_NumWorkGroups.z) {
    barrier();
    Address key, value;
    locate(keys, values, row, span * kThreads + thread, key, value);
    vec4 scores = vec4(kLowest);
    if (kIsInt8) value_scales[thread] = 0;
    if (key != 0) {
      scores = scale * score_key(keys, head_in(keys, key, kv_head));
      if (kIsInt8) {
        scores *= int8_scale(keys, key, kv_head);
        value_scales[thread] = int8_scale(values, value, kv_head);
      }
    }
    value_rows[thread] = value;
    [[unroll]] for (uint h = 0; h < kHeads; ++h) weights[h * kThreads + thread] = scores[h];
    barrier();
    exponentiate();
    barrier();
    weigh_values(values, kv_head, min(kThreads, count - span * kThreads));
    barrier();
    [[unroll]] for (uint h = 0; h < kHeads; ++h) {
      if (h >= own_heads || thread >= head_quads) continue;
      precise vec4 sum = vec4(0);
      [[dont_unroll]] for (uint i = thread; i < kThreads; i += kQuads) sum += slice_sums[h * kThreads + i];
      const vec2 norm = highest_and_total[h];
      if (partials == 0) {
        merged[h] = merge(merged[h], Softmax(norm.x, norm.y, sum));
      } else {
        OutQuads partial = OutQuads(partial_of(row, first_head + h, span, head_quads));
        partial.at[thread] = sum;
        if (thread == 0) partial.at[head_quads] = norm.xyxy;
      }
    }
  }
  [[unroll]] for (uint h = 0; h < kHeads; ++h) {
    if (partials == 0 && h < own_heads && thread < head_quads)
      finish(merged[h], row, first_head + h, thread, keys.head_dim);
  }
}
