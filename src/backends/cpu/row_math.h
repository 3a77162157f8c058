#pragma once

#include <span>

#include "backends/cpu/kernels.h"
#include "program/ops.h"

// Ops on a single row that combine several kernels, or that are too small to need a SIMD kernel.

namespace telquel::cpu {

// `out` may alias `gate`.
void clamped_glu(const KernelTable& kernels, const Glu& op, const float* gate, const float* up, int64_t count,
                 float* out);

void round_to_fp8(const KernelTable& kernels, const InputRounding& rounding, const float* x, int64_t count,
                  float* out);
void round_to_fp4(const float* x, int64_t count, float* out);  // x is one group, with one scale
void hadamard(const float* x, int64_t size, float* out);

// Top-k: writes the indices of the out.size() highest scores, ascending. Ties go to the lower index, and NaN
// ranks last. `spare` is a workspace as large as `scores`.
void select_best(std::span<const float> scores, float* spare, std::span<float> out);

// Computes the Route op for one row. `picks` and `bias` may be null. `spare` is a workspace three times as
// large as `logits`.
void route(const Route& op, std::span<const float> logits, const float* bias, const float* picks,
           float* spare, float* out);

float ngram_gate(const float* key, const float* query, int64_t count);

void stream_weights(const HyperConnectionWeights& op, const float* logits, const float* base,
                    const float* scales, float* out);

}  // namespace telquel::cpu
