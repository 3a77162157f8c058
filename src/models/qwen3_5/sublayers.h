#pragma once

#include "models/qwen3_5/settings.h"

// The sublayers of Qwen3.5, which its draft head and the later families use too.
namespace telquel::qwen3_5 {

// What the family's norms add to their stored weights: 1, unless the checkpoint has added it already.
float norm_offset(const Graph& g);

// RMSNorm with a factor of 1 + weight. With a `group`, each `group` consecutive values are normalised
// separately.
Value norm(const Graph& g, std::string_view name, Value x, const Settings& s, int64_t group = 0);

// The module "self_attn": grouped-query attention whose output is gated by a sigmoid.
Value gated_attention(const Graph& g, Value x, const Settings& s, bool skips_first = false,
                      std::optional<BlockPicks> picks = {});

// The module "linear_attn": a short convolution, the gated delta rule, and a gated norm.
Value gated_delta_net(const Graph& g, Value x, const Settings& s);

// The module "mlp": a dense MLP, or routed experts plus a shared expert.
Value feed_forward(const Graph& g, Value x, const Settings& s, bool is_sparse);

}  // namespace telquel::qwen3_5
