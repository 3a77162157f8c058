#pragma once

#include "models/graph.h"

namespace telquel {

// The function that `key` names, in transformers' spelling.
Activation parse_activation(const Config& config, std::string_view key, std::string_view fallback);

// down(f(gate(x)) * up(x)).
Value gated_mlp(const Graph& mlp, Value x, int64_t inner_width, Glu glu, Bias bias);

}  // namespace telquel
