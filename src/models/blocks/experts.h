#pragma once

#include "models/graph.h"

namespace telquel {

struct Mixture {
  int64_t experts;
  int64_t inner_width;
  Route route;
  Glu glu;
};

// Reads how many experts there are, under `experts_key` or transformers' alias, and how many are chosen.
void parse_mixture(const Config& config, std::string_view experts_key, int64_t usual_experts,
                   int64_t usual_chosen, Mixture& mixture);

// The module "experts": a gated MLP for each, or all of them in the two tensors that transformers fuses.
Experts take_experts(const Graph& mlp, const Mixture& mixture, int64_t width);

// The router "gate" and its experts. With `picks`, the router only weighs the experts that those name.
Value routed_experts(const Graph& mlp, std::string_view name, Value x, const Route& route, Experts experts,
                     std::optional<Value> picks = {});

}  // namespace telquel
