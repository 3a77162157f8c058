// Llama, and the families that differ from it by options: Mistral, Qwen2 and Qwen3.

#include <algorithm>
#include <cmath>

#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/blocks/mlp.h"
#include "models/blocks/rope.h"

namespace telquel {
namespace {

struct LlamaConfig {
  int64_t vocabulary, width, inner_width, layers, context;
  Heads heads;
  double epsilon;
  Activation activation;
  bool tied, qk_norm;
  Bias qkv_bias, output_bias, mlp_bias;
  int64_t window = kWholeSequence;
  int64_t first_windowed_layer = 0;
  std::vector<std::string> layer_types;  // when given, these decide which layers have the window

  int64_t reach(int64_t layer) const {
    const bool windowed =
        layer_types.empty() ? layer >= first_windowed_layer : layer_types[layer] == "sliding_attention";
    return windowed ? window : kWholeSequence;
  }
};

void parse_window(const Config& config, bool qwen, LlamaConfig& c) {
  if (qwen && !config.flag("use_sliding_window", false)) return;
  if (!config.is_null("sliding_window")) c.window = config.size("sliding_window", 4096);
  if (qwen) c.first_windowed_layer = config.integer("max_window_layers", 28);
  c.layer_types = config.texts("layer_types");
  const auto is_known = [](std::string_view type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (!c.layer_types.empty() &&
      (std::ssize(c.layer_types) < c.layers || !std::ranges::all_of(c.layer_types, is_known))) {
    config.reject("layer_types", "full_attention or sliding_attention for each layer");
  }
}

// An absent key takes transformers' default for the family.
LlamaConfig parse_llama(const Config& config) {
  const std::string family = config.text("model_type");
  const bool mistral = family == "mistral";
  const bool qwen2 = family == "qwen2";
  const bool qwen3 = family == "qwen3";
  const bool qwen = qwen2 || qwen3;
  const auto by_family = [&](int64_t for_llama, int64_t for_mistral, int64_t for_qwen) {
    if (qwen) return for_qwen;
    return mistral ? for_mistral : for_llama;
  };

  LlamaConfig c{};
  c.vocabulary = config.size("vocab_size", by_family(32000, 32000, 151936));
  c.width = config.size("hidden_size", 4096);
  c.inner_width = config.size("intermediate_size", by_family(11008, 14336, 22016));
  c.layers = config.size("num_hidden_layers", 32);
  c.context = config.size("max_position_embeddings", by_family(2048, 131072, 32768));
  c.heads.queries = config.size("num_attention_heads", 32);
  c.heads.keys = config.is_null("num_key_value_heads")
                     ? c.heads.queries
                     : config.size("num_key_value_heads", by_family(c.heads.queries, 8, 32));
  if (c.heads.queries % c.heads.keys != 0)
    config.reject("num_key_value_heads", "a divisor of num_attention_heads");
  c.heads.width = config.size("head_dim", qwen3 ? 128 : c.width / c.heads.queries);
  c.epsilon = config.positive("rms_norm_eps", 1e-6);
  c.activation = parse_activation(config, "hidden_act", "silu");
  c.tied = config.flag("tie_word_embeddings", false);
  c.qk_norm = qwen3;
  c.output_bias = bias_if(!mistral && !qwen2 && config.flag("attention_bias", false));
  c.qkv_bias = qwen2 ? Bias::kYes : c.output_bias;
  c.mlp_bias = bias_if(!mistral && !qwen && config.flag("mlp_bias", false));
  if (mistral || qwen) parse_window(config, qwen, c);
  return c;
}

std::string standard_name(std::string_view name) {
  if (name.ends_with("rotary_emb.inv_freq")) return "";  // old exports store what the config implies
  const bool bare = name.starts_with("layers.") || name.starts_with("embed_tokens.") || name == "norm.weight";
  return std::string(bare ? "model." : "").append(name);
}

Value attention(const Graph& g, Value x, const LlamaConfig& c, Rope rope, int64_t reach) {
  Value q = g.linear("q_proj", x, c.heads.queries * c.heads.width, c.qkv_bias);
  Value k = g.linear("k_proj", x, c.heads.keys * c.heads.width, c.qkv_bias);
  const Value v = g.linear("v_proj", x, c.heads.keys * c.heads.width, c.qkv_bias);
  if (c.qk_norm) {
    q = g.rms_norm("q_norm", q, c.epsilon, c.heads.width);
    k = g.rms_norm("k_norm", k, c.epsilon, c.heads.width);
  }
  q = g.rope("q_rotated", q, rope);
  const LogId keys = g.append("keys", g.rope("k_rotated", k, rope), reach);
  const LogId values = g.append("values", v, reach);
  const Value mixed = g.attend("attended", q, keys, values, c.heads, 1 / std::sqrt(c.heads.width));
  return g.linear("o_proj", mixed, c.width, c.output_bias);
}

}  // namespace

void llama(const Graph& g, const Config& config) {
  const LlamaConfig c = parse_llama(config);
  g.checkpoint().rename(standard_name);
  const Vocabulary vocabulary = take_vocabulary(g, "model.embed_tokens", c.vocabulary, c.width, c.tied);
  const Rope rope = g.rotary(parse_rope(config, c.heads.width, c.context));

  Value x = g.embed("model.embed_tokens", vocabulary.embedding);
  for (int64_t i = 0; i < c.layers; ++i) {
    const Graph l = g.layer("model.layers", i);
    Value h = l.rms_norm("input_layernorm", x, c.epsilon);
    x = l.add("post_attention", x, attention(l.scope("self_attn"), h, c, rope, c.reach(i)));
    h = l.rms_norm("post_attention_layernorm", x, c.epsilon);
    x = l.add("", x, gated_mlp(l.scope("mlp"), h, c.inner_width, c.activation, c.mlp_bias));
  }
  x = g.rms_norm("model.norm", x, c.epsilon);
  g.finish(g.linear("lm_head", x, {vocabulary.head}), c.context);
}

}  // namespace telquel
