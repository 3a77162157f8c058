#version 460
// The matrix product for a few tokens (GEMV), which multiplies the weights as they stream from memory.
// Adjacent threads take adjacent rows, which are interleaved in memory, so their weight loads coalesce and
// they all read the same input.

#include "product.glsl"

layout(local_size_x = kBandRows * kSlices) in;
layout(constant_id = 1) const uint kTokens = 1;

shared float slice_sums[kTokens * kSlices * kBandRows];

void main() {
  const Job job = open_job(kTokens);
  if (job.count == 0) return;
  const Matrix m = job.matrix;
  open_matrix(m);
  const uint lane = gl_LocalInvocationIndex % kBandRows;
  const uint slice = gl_LocalInvocationIndex / kBandRows;
  const uint row = gl_WorkGroupID.y * kBandRows + lane;

  Address inputs[kTokens];
  float sums[kTokens];
  [[unroll]] for (uint t = 0; t < kTokens; ++t) {
    inputs[t] = inputs_of(job, t);
    sums[t] = 0;
  }
  const uint steps = steps_per_slice(m), end = min((slice + 1) * steps, m.cols / kStepCols);
  const uint stored_row = min(row, m.rows - 1);
  for (uint step = slice * steps; step < end; ++step) {
    const Run runs[2] = load_step(m, stored_row, step);
    [[unroll]] for (uint quad = 0; quad < kStepCols / 4; ++quad) {
      const vec4 weights = weights_of(m, runs[quad / 4], quad % 4);
      [[unroll]] for (uint t = 0; t < kTokens; ++t)
        sums[t] = accumulate(sums[t], weights, Quads(inputs[t] + 4 * kStepCols * step).at[quad]);
    }
  }

  [[unroll]] for (uint t = 0; t < kTokens; ++t)
    slice_sums[(t * kSlices + slice) * kBandRows + lane] = sums[t];
  barrier();
  const uint token = slice;
  if (token >= kTokens) return;
  precise float total = 0;
  for (uint s = 0; s < kSlices; ++s) total += slice_sums[(token * kSlices + s) * kBandRows + lane];
  finish(job, token, row, total);
}
