#version 460
// The matrix product for many tokens (GEMM), in f32 tiles of 64 tokens by 64 rows. The weights are
// dequantised once into shared memory, kStepCols columns at a time.

#include "product.glsl"

layout(local_size_x = kThreads) in;

const uint kSide = 64;
const uint kRowsEach = 4, kTokensEach = 8;
const uint kRowThreads = kSide / kRowsEach, kTokenThreads = kSide / kTokensEach;

// [quad of columns][row or token]
shared vec4 weights[kStepCols / 4][kSide];
shared vec4 inputs[kStepCols / 4][kSide];

void main() {
  const Job job = open_job(kSide);
  if (job.count == 0) return;
  const Matrix m = job.matrix;
  open_matrix(m);
  const uint thread = gl_LocalInvocationIndex;
  const uint first_row = gl_WorkGroupID.y * kSide;
  const uint staged = thread % kSide, half_step = thread / kSide;
  Quads source = Quads(inputs_of(job, staged));
  const uint own_row = thread % kRowThreads, own_token = thread / kRowThreads;

  precise vec4 totals[kTokensEach];
  [[unroll]] for (uint t = 0; t < kTokensEach; ++t) totals[t] = vec4(0);
  const uint steps = m.cols / kStepCols, slice_steps = steps_per_slice(m);
  for (uint first = 0; first < steps; first += slice_steps) {
    vec4 sums[kTokensEach];
    [[unroll]] for (uint t = 0; t < kTokensEach; ++t) sums[t] = vec4(0);
    for (uint step = first; step < min(first + slice_steps, steps); ++step) {
      const uint index = 2 * step + half_step;
      const Run run = load_run(m, min(first_row + staged, m.rows - 1), index);
      [[unroll]] for (uint quad = 0; quad < 4; ++quad) {
        weights[4 * half_step + quad][staged] = weights_of(m, run, quad);
        inputs[4 * half_step + quad][staged] = source.at[4 * index + quad];
      }
      barrier();
      [[dont_unroll]] for (uint quad = 0; quad < kStepCols / 4 && own_token < job.count; ++quad) {
        vec4 own_weights[kRowsEach];
        [[unroll]] for (uint r = 0; r < kRowsEach; ++r)
          own_weights[r] = weights[quad][own_row + r * kRowThreads];
        [[unroll]] for (uint t = 0; t < kTokensEach; ++t) {
          const vec4 own_inputs = inputs[quad][own_token + t * kTokenThreads];
          [[unroll]] for (uint r = 0; r < kRowsEach; ++r)
            sums[t][r] = accumulate(sums[t][r], own_weights[r], own_inputs);
        }
      }
      barrier();
    }
    [[unroll]] for (uint t = 0; t < kTokensEach; ++t) totals[t] += sums[t];
  }

  // Registers cannot be indexed dynamically, and unrolling would inline finish() 32 times. So an inner loop
  // selects totals[t].
  [[dont_unroll]] for (uint i = 0; i < kTokensEach * kRowsEach; ++i) {
    const uint t = i / kRowsEach, r = i % kRowsEach;
    if (own_token + t * kTokenThreads >= job.count) break;
    vec4 four = totals[0];
    [[unroll]] for (uint other_t = 1; other_t < kTokensEach; ++other_t)
      four = t == other_t ? totals[other_t] : four;
    finish(job, own_token + t * kTokenThreads, first_row + own_row + r * kRowThreads, four[r]);
  }
}
