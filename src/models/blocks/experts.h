#pragma once

#include "models/graph.h"

namespace telquel {

struct Mixture {
  int64_t experts;
  int64_t inner_width;
  Route route;
  Glu glu;
};

// Reads the number of experts, from `experts_key` or transformers' alias for it, and the number that each
// token uses. The `usual_` arguments are the defaults.
void parse_mixture(const Config& config, std::string_view experts_key, int64_t usual_experts,
                   int64_t usual_chosen, Mixture& mixture);

// Takes the weights of the module "experts", which are stored as one gated MLP per expert, in
// transformers' two fused tensors, or in GGUF's stack for each projection.
Experts take_experts(const Graph& mlp, const Mixture& mixture, int64_t width);

// Emits the router (module "gate") and its experts. If `picks` is given, it fixes the choice of experts, and
// the router only computes their weights.
Value routed_experts(const Graph& mlp, std::string_view name, Value x, const Route& route, Experts experts,
                     std::optional<Value> picks = {});

}  // namespace telquel
