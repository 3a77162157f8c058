#version 460
// The HyperConnectionWeights op, with one workgroup per token. In the Sinkhorn iterations, each thread
// normalises one row or column.

#include "common.glsl"
#include "functions.glsl"

const uint kMostResidualStreams = 16;

layout(local_size_x_id = 0) in;
layout(push_constant) uniform Arguments {
  Rows y;
  Rows logits;
  Address base;
  Address scales;
  uint n;
  uint iterations;
  float epsilon;
};

shared float matrix[kMostResidualStreams * kMostResidualStreams];

void normalise(uint first, uint stride, float added) {
  if (gl_LocalInvocationIndex < n) {
    float total = added;
    for (uint j = 0; j < n; ++j) total += matrix[first + j * stride];
    for (uint j = 0; j < n; ++j) matrix[first + j * stride] /= total;
  }
  barrier();
}

void main() {
  const uint row = gl_WorkGroupID.x, thread = gl_LocalInvocationIndex;
  for (uint i = thread; i < y.width; i += gl_WorkGroupSize.x) {
    const float logit = load(logits, row, i) * Floats(scales).at[min(i / n, 2)] + Floats(base).at[i];
    if (i < 2 * n) {
      store(y, row, i, i < n ? sigmoid(logit) + epsilon : 2 * sigmoid(logit));
    } else {
      matrix[i - 2 * n] = logit;
    }
  }
  if (iterations == 0) return;
  barrier();

  const uint first = thread * n, end = thread < n ? first + n : first;
  float highest = kLowest;
  for (uint i = first; i < end; ++i) highest = max(highest, matrix[i]);
  for (uint i = first; i < end; ++i) matrix[i] = exp(matrix[i] - highest);
  normalise(first, 1, 0);
  for (uint i = first; i < end; ++i) matrix[i] += epsilon;
  barrier();
  for (uint i = 0; i < iterations; ++i) {
    if (i > 0) normalise(first, 1, epsilon);
    normalise(thread, n, epsilon);
  }
  for (uint i = first; i < end; ++i) store(y, row, 2 * n + i, matrix[i]);
}
