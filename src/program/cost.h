#pragma once

#include <cstdint>
#include <vector>

#include "program/program.h"

namespace telquel {

struct ProgramCost {
  int64_t parameters = 0;
  int64_t weight_bytes = 0;     // a tied matrix counts once
  int64_t bytes_per_token = 0;  // of weights, read by one decode step
  int64_t flops_per_token = 0;  // in the matrix products of a prompt token that needs no logits

  // The routed experts' parts of those.
  int64_t expert_bytes = 0;
  int64_t expert_bytes_per_token = 0;

  int64_t dense_bytes() const { return weight_bytes - expert_bytes; }
};

// The matrices that an op multiplies by.
std::vector<const Matrix*> matrices_of(const Op& op);
// Those, and its tables, biases and other vectors.
std::vector<const Matrix*> weights_of(const Op& op);

bool has_only_f32_matrices(const Program& program);

ProgramCost cost_of(const Program& program);

}  // namespace telquel
