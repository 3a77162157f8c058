#version 460
// The second half of SelectKeys: top-k by radix select. Finds the k-th highest rank (a score mapped by
// rank_of()) one byte at a time, and then lists the keys above that rank and the earliest of those equal to
// it.

#include "common.glsl"
#include "cache.glsl"

layout(local_size_x = kThreads) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows all_ranks;
  Address batch;
  Address keys_address;
  uint first_row;
};

shared uint histogram[256];
shared uvec2 above_and_equal[kThreads];

void main() {
  const uint row = first_row + gl_WorkGroupID.x, thread = gl_LocalInvocationIndex;
  const uint count = finished_rows(Caches(keys_address).at[0], batch, row);
  if (count <= y.width) {
    for (uint i = thread; i < y.width; i += kThreads) store(y, row, i, i < count ? float(i) : -1.0);
    return;
  }
  Words ranks = Words(row_address(all_ranks, gl_WorkGroupID.x));

  uint threshold = 0, known = 0, wanted = y.width;
  [[dont_unroll]] for (int shift = 24; shift >= 0; shift -= 8) {
    barrier();
    for (uint i = thread; i < 256; i += kThreads) histogram[i] = 0;
    barrier();
    for (uint i = thread; i < count; i += kThreads) {
      const uint rank = ranks.at[i];
      if ((rank & known) == threshold) atomicAdd(histogram[rank >> shift & 255], 1);
    }
    barrier();
    uint digit = 255;
    for (; digit > 0 && histogram[digit] < wanted; --digit) wanted -= histogram[digit];
    threshold |= digit << shift;
    known |= 255u << shift;
  }

  const uint each = ceil_div(count, kThreads), first = thread * each, end = min(first + each, count);
  uvec2 own = uvec2(0);
  for (uint i = first; i < end; ++i) own += uvec2(ranks.at[i] > threshold, ranks.at[i] == threshold);
  above_and_equal[thread] = own;
  barrier();
  uvec2 before = uvec2(0);
  for (uint t = 0; t < thread && first < end; ++t) before += above_and_equal[t];
  for (uint i = first; i < end; ++i) {
    const bool above = ranks.at[i] > threshold, equals = ranks.at[i] == threshold;
    if (above || (equals && before.y < wanted)) store(y, row, before.x + min(before.y, wanted), float(i));
    before += uvec2(above, equals);
  }
}
