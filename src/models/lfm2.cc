// LFM2: each layer mixes tokens with a gated short convolution or with attention.

#include <algorithm>
#include <cmath>

#include "base/numbers.h"
#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/blocks/rope.h"
#include "models/common_keys.h"

namespace telquel {
namespace {

struct Lfm2Config {
  int64_t vocabulary, width, inner_width, layers, context, taps;
  Heads heads;
  double epsilon;
  bool tied;
  Bias conv_bias;
  std::vector<std::string> layer_types;
  std::optional<std::vector<int64_t>> attention_layers;  // older configs' full_attn_idxs

  bool attends(int64_t layer) const {
    if (!layer_types.empty()) return layer_types[layer] != "conv";
    return !attention_layers || std::ranges::count(*attention_layers, layer) > 0;
  }
};

int64_t parse_inner_width(const Config& config) {
  const int64_t nominal =
      config.size(config.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size", 12288);
  if (!config.flag("block_auto_adjust_ff_dim", true)) return nominal;
  constexpr std::string_view kMultiplier = "block_ffn_dim_multiplier";
  const int64_t reduced = 2 * nominal / 3;
  if (config.is_null(kMultiplier)) return reduced;
  const double multiplied = config.positive(kMultiplier, 1) * static_cast<double>(reduced);
  if (multiplied < 1 || multiplied > 1 << 30)
    config.reject(kMultiplier, "one that gives a width from 1 to 2^30");
  return round_up(static_cast<int64_t>(multiplied), config.size("block_multiple_of", 256));
}

Lfm2Config parse_lfm2(const Config& config) {
  config.require_if_bare("num_attention_heads", "the number of query heads");
  Lfm2Config c{};
  c.vocabulary = config.size("vocab_size", 65536);
  c.width = config.size("hidden_size", 2560);
  c.inner_width = parse_inner_width(config);
  c.layers = config.size("num_hidden_layers", 32);
  c.context = config.size("max_position_embeddings", 128000);
  c.taps = config.size("conv_L_cache", 3);
  c.heads.queries = config.size("num_attention_heads", 32);
  c.heads.keys = config.size("num_key_value_heads", 8);
  c.heads.width = config.size("head_dim", c.width / c.heads.queries);
  c.epsilon = config.positive("norm_eps", 1e-5);
  c.tied = config.flag("tie_embedding", config.flag("tie_word_embeddings", true));
  c.conv_bias = bias_if(config.flag("conv_bias", false));
  c.layer_types = config.texts("layer_types");
  const auto is_known = [](std::string_view type) { return type == "conv" || type == "full_attention"; };
  if (config.has("layer_types") &&
      (std::ssize(c.layer_types) < c.layers || !std::ranges::all_of(c.layer_types, is_known))) {
    config.reject("layer_types", "conv or full_attention for each layer");
  }
  if (config.has("full_attn_idxs")) c.attention_layers = config.integers("full_attn_idxs");
  return c;
}

Value short_convolution(const Graph& g, Value x, const Lfm2Config& c) {
  const Value parts = g.linear("in_proj", x, 3 * c.width, c.conv_bias);
  const Value input_gate = g.part("input_gate", parts, 0, 3);
  const Value output_gate = g.part("output_gate", parts, 1, 3);
  const Value gated = g.multiply("gated_input", input_gate, g.part("value", parts, 2, 3));
  const Matrix taps = take_squeezed(g.checkpoint(), g.path("conv.weight"), c.width, c.taps);
  std::optional<Matrix> bias;
  if (c.conv_bias == Bias::kYes) bias = g.vector("conv.bias", c.width);
  const Value mixed = g.multiply("gated_output", output_gate, g.convolve("conv", gated, taps, bias));
  return g.linear("out_proj", mixed, c.width, c.conv_bias);
}

Value attention(const Graph& g, Value x, const Lfm2Config& c, Rope rope) {
  Value q = g.linear("q_proj", x, c.heads.queries * c.heads.width);
  Value k = g.linear("k_proj", x, c.heads.keys * c.heads.width);
  const Value v = g.linear("v_proj", x, c.heads.keys * c.heads.width);
  q = g.rope("q_rotated", g.rms_norm("q_layernorm", q, c.epsilon, c.heads.width), rope);
  k = g.rope("k_rotated", g.rms_norm("k_layernorm", k, c.epsilon, c.heads.width), rope);
  const KvCache kv = g.kv_cache(k, v, c.heads);
  return g.linear("out_proj", g.attend("attended", q, kv, c.heads, 1 / std::sqrt(c.heads.width)), c.width);
}

Value feed_forward(const Graph& g, Value x, const Lfm2Config& c) {
  const Value gate = g.linear("w1", x, c.inner_width);
  const Value up = g.linear("w3", x, c.inner_width);
  return g.linear("w2", g.glu("gated", gate, up, {Activation::kSilu}), c.width);
}

}  // namespace

void lfm2(const Graph& g, const Config& config) {
  const Lfm2Config c = parse_lfm2(config);
  doubt_guesses(g.checkpoint(), {"rope_theta", "norm_eps"});
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", c.vocabulary, c.width, c.tied);
  const Rope rope{g.rotary(parse_rope(config, c.heads.width, c.context, 1e6))};

  Value x = g.embed("model.embed_tokens", vocabulary.embedding);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Graph l = g.layer("model.layers", i);
    Value h = l.rms_norm("operator_norm", x, c.epsilon);
    h = c.attends(i) ? attention(l.scope("self_attn"), h, c, rope) : short_convolution(l.scope("conv"), h, c);
    x = l.add("post_attention", x, h);
    x = l.add("", x, feed_forward(l.scope("feed_forward"), l.rms_norm("ffn_norm", x, c.epsilon), c));
  }
  x = g.rms_norm("model.embedding_norm", x, c.epsilon);
  g.finish(g.linear("lm_head", x, {vocabulary.head}), c.context);
}

}  // namespace telquel
