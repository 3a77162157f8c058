#pragma once

#include "models/graph.h"

namespace telquel {

// Reads both spellings: `rope_theta` with `rope_scaling`, and `rope_parameters`.
Rotary parse_rope(const Config& config, int64_t head_dim, int64_t max_context);

struct Ropes {
  Rope queries;  // these also grow with position, if the config says so
  Rope keys;
};

Ropes declare_rope(const Graph& g, const Config& config, int64_t head_dim, int64_t max_context);

}  // namespace telquel
