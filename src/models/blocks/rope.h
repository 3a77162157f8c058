#pragma once

#include "checkpoint/config.h"
#include "program/program.h"

namespace telquel {

// Reads both spellings: `rope_theta` with `rope_scaling`, and `rope_parameters`.
Rotary parse_rope(const Config& config, int64_t head_dim, int64_t max_context);

}  // namespace telquel
