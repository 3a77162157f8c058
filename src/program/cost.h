#pragma once

#include <cstdint>

#include "program/program.h"

namespace telquel {

struct ProgramCost {
  int64_t parameters = 0;
  int64_t weight_bytes = 0;     // a tied matrix counts once
  int64_t bytes_per_token = 0;  // of weights, read by one decode step
  int64_t flops_per_token = 0;  // in the matrix products of a prompt token that needs no logits
};

ProgramCost cost_of(const Program& program);

}  // namespace telquel
