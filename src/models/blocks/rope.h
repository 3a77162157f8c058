#pragma once

#include "models/graph.h"

namespace telquel {

// The frequencies for a base of `theta`, scaled as `settings` says. Keys in `config` itself come first.
Rotary scaled_rotary(const Config& config, const Config& settings, double theta, int64_t head_dim,
                     int64_t max_context);

// Reads both spellings: `rope_theta` with `rope_scaling`, and `rope_parameters`. `usual_share` is the default
// partial_rotary_factor of an architecture that may rotate only the first part of each head.
Rotary parse_rope(const Config& config, int64_t head_dim, int64_t max_context, double usual_theta = 10000,
                  std::optional<double> usual_share = {});

struct Ropes {
  Rope queries;  // these also grow with position, if the config says so
  Rope keys;
};

Ropes declare_rope(const Graph& g, const Config& config, int64_t head_dim, int64_t max_context);

}  // namespace telquel
