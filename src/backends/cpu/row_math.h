#pragma once

#include <span>

#include "backends/cpu/kernels.h"
#include "program/ops.h"

// The ops on one row that need more than one kernel, or that are too small to deserve one.

namespace telquel::cpu {

// `out` may be `gate`.
void clamped_glu(const KernelTable& kernels, const Glu& op, const float* gate, const float* up, int64_t count,
                 float* out);

void round_to_fp8(const KernelTable& kernels, const InputRounding& rounding, const float* x, int64_t count,
                  float* out);
void round_to_fp4(const float* x, int64_t count, float* out);  // one group
void hadamard(const float* x, int64_t size, float* out);

// The positions of the out.size() highest scores, ascending. Of equals the earlier wins, and NaN loses.
// `spare` has room for as many numbers as `scores`.
void select_best(std::span<const float> scores, float* spare, std::span<float> out);

// `picks` and `bias` may be null. `spare` has room for three times the logits.
void route(const Route& op, std::span<const float> logits, const float* bias, const float* picks,
           float* spare, float* out);

float ngram_gate(const float* key, const float* query, int64_t count);

void stream_weights(const HyperConnectionWeights& op, const float* logits, const float* base,
                    const float* scales, float* out);

}  // namespace telquel::cpu
