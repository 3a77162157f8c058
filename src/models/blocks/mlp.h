#pragma once

#include "models/graph.h"

namespace telquel {

inline constexpr std::string_view kActivationNames = "silu, gelu, gelu_new, relu, relu2, sigmoid and none";

// Looks up an activation function by its name in transformers.
std::optional<Activation> find_activation(std::string_view name);
Activation parse_activation(const Config& config, std::string_view key, std::string_view fallback);

// down(f(gate(x)) * up(x)).
Value gated_mlp(const Graph& mlp, Value x, int64_t inner_width, Glu glu, Bias bias);

}  // namespace telquel
