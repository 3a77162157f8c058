#include "models/qwen3_5/sublayers.h"

#include <cmath>
#include <utility>

namespace telquel::qwen3_5 {
namespace {

// The inputs of the delta rule, after the convolution, and the gate `z` of its output.
struct DeltaInputs {
  Value q, k, v, a, b, z;
};

// The convolution's channels are all of q, then all of k, then all of v.
Matrix take_taps(const Graph& g, const Settings& s) {
  const int64_t channels = 2 * s.delta.keys * s.delta.key_dim + s.delta.values * s.delta.value_dim;
  return take_squeezed(g.checkpoint(), g.path("conv1d.weight"), channels, s.taps);
}

// Returns b and a. For each key head, Qwen3-Next's in_proj_ba holds b and then a of the value heads that the
// key head serves.
std::pair<Value, Value> split_gates(const Graph& g, Value ba, const Settings& s) {
  const int64_t ratio = s.delta.values / s.delta.keys;
  return {g.columns("b", ba, {0, ratio, 2 * ratio}), g.columns("a", ba, {ratio, ratio, 2 * ratio})};
}

DeltaInputs project(const Graph& g, Value x, const Settings& s) {
  const int64_t keys = s.delta.keys * s.delta.key_dim;
  const int64_t values = s.delta.values * s.delta.value_dim;
  Value qkv = g.linear("in_proj_qkv", x, 2 * keys + values);
  const Value z = g.linear("in_proj_z", x, values);
  const auto [b, a] = s.fuses_by_key_head ? split_gates(g, g.linear("in_proj_ba", x, 2 * s.delta.values), s)
                                          : std::pair{g.linear("in_proj_b", x, s.delta.values),
                                                      g.linear("in_proj_a", x, s.delta.values)};
  qkv = g.recurrent_conv("convolved", qkv, take_taps(g, s), s.activation);
  const Value q = g.columns("query", qkv, {0, keys, qkv.width});
  const Value k = g.columns("key", qkv, {keys, keys, qkv.width});
  return {q, k, g.columns("value", qkv, {2 * keys, values, qkv.width}), a, b, z};
}

// Qwen3-Next's fused projections are grouped by key head. For each key head, in_proj_qkvz holds q, k, and
// then v and z of the value heads that the key head serves.
DeltaInputs project_by_key_head(const Graph& g, Value x, const Settings& s) {
  const int64_t ratio = s.delta.values / s.delta.keys;
  const int64_t dim = s.delta.key_dim;
  const int64_t values = ratio * s.delta.value_dim;
  const int64_t period = 2 * dim + 2 * values;
  const Value qkvz = g.linear("in_proj_qkvz", x, s.delta.keys * period);
  const Value ba = g.linear("in_proj_ba", x, 2 * s.delta.values);
  const Value raw_q = g.columns("projected_query", qkvz, {0, dim, period});
  const Value raw_k = g.columns("projected_key", qkvz, {dim, dim, period});
  const Value raw_v = g.columns("projected_value", qkvz, {2 * dim, values, period});
  const Value z = g.columns("z", qkvz, {2 * dim + values, values, period});
  const auto [b, a] = split_gates(g, ba, s);
  const Matrix taps = take_taps(g, s);
  const auto convolve = [&](std::string_view name, Value raw, int64_t first_channel) {
    return g.recurrent_conv(name, raw, taps.slice_rows(first_channel, raw.width), s.activation);
  };
  return {convolve("query", raw_q, 0),
          convolve("key", raw_k, raw_q.width),
          convolve("value", raw_v, 2 * raw_q.width),
          a,
          b,
          z};
}

}  // namespace

float norm_offset(const Graph& g) { return g.checkpoint().conversion().norms_include_one ? 0 : 1; }

Value norm(const Graph& g, std::string_view name, Value x, const Settings& s, int64_t group) {
  return g.rms_norm(name, x, s.epsilon, group, norm_offset(g));
}

Value gated_attention(const Graph& g, Value x, const Settings& s, bool skips_first,
                      std::optional<BlockPicks> picks) {
  const int64_t dim = s.heads.width;
  const Value fused = g.linear("q_proj", x, 2 * s.heads.queries * dim, s.attention_bias);
  Value k = g.linear("k_proj", x, s.heads.keys * dim, s.attention_bias);
  const Value v = g.linear("v_proj", x, s.heads.keys * dim, s.attention_bias);
  // Each head of q_proj is its query and then its gate.
  Value q = g.columns("query", fused, {0, dim, 2 * dim});
  const Value gate = g.columns("gate", fused, {dim, dim, 2 * dim});
  const Rope rope{.rotary = g.rotary(s.rotary), .trailing = dim - 2 * std::ssize(s.rotary.frequencies)};
  q = g.rope("q_rotated", norm(g, "q_norm", q, s, dim), rope);
  k = g.rope("k_rotated", norm(g, "k_norm", k, s, dim), rope);
  const KvCache kv = picks ? g.picked_kv_cache(k, v, s.heads) : g.kv_cache(k, v, s.heads);
  const Value mixed = g.attend("attended", q, kv, s.heads, 1 / std::sqrt(dim), skips_first, picks);
  return g.linear("o_proj", g.glu("gated", gate, mixed, {Activation::kSigmoid}), s.width, s.attention_bias);
}

Value gated_delta_net(const Graph& g, Value x, const Settings& s) {
  // GGUF regroups Qwen3-Next's in_proj_qkvz into the two projections of Qwen3.5.
  const bool is_fused = s.fuses_by_key_head && !has_matrix(g.checkpoint(), g.path("in_proj_qkv"));
  DeltaInputs in = is_fused ? project_by_key_head(g, x, s) : project(g, x, s);
  auto [key_heads, heads, key_dim, value_dim] = s.delta;
  // Repeating the queries and keys gives each value head its own, in the tiled order.
  if (g.checkpoint().conversion().tiled_value_heads && key_heads != heads) {
    in.q = g.emit("tiled_query", Repeat{heads / key_heads}, {in.q}, heads * key_dim);
    in.k = g.emit("tiled_key", Repeat{heads / key_heads}, {in.k}, heads * key_dim);
    key_heads = heads;
  }
  const DeltaRule rule{g.recurrent_state("state", heads * key_dim * value_dim, heads),
                       g.vector("A_log", heads),
                       g.vector("dt_bias", heads),
                       key_heads,
                       heads,
                       key_dim,
                       value_dim};
  const Value mixed = g.emit("attended", rule, {in.q, in.k, in.v, in.a, in.b}, in.v.width);
  // Unlike the family's other norms, this one multiplies by the weight alone, not by 1 + weight.
  const Norm plain{.weight = g.vector("norm.weight", value_dim), .epsilon = static_cast<float>(s.epsilon)};
  const Value normed = g.emit("normed", plain, {mixed}, mixed.width);
  return g.linear("out_proj", g.glu("norm", in.z, normed, {s.delta_gate}), s.width);
}

Value feed_forward(const Graph& g, Value x, const Settings& s, bool is_sparse) {
  if (!is_sparse) return gated_mlp(g, x, s.inner_width, {s.activation}, Bias::kNo);
  const Value routed =
      routed_experts(g, "experts", x, s.mixture->route, take_experts(g, *s.mixture, s.width));
  const Value shared = gated_mlp(g.scope("shared_expert"), x, s.shared_width, {s.activation}, Bias::kNo);
  const Value gate = g.linear("shared_expert_gate", x, 1);
  return g.add("", routed, g.glu("shared_gated", gate, shared, {Activation::kSigmoid}));
}

}  // namespace telquel::qwen3_5
