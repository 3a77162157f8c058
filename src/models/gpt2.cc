// GPT-2, and nanoGPT's variant of it. nanoGPT stores matrices as [outputs][inputs], where GPT-2 transposes
// them. It also uses exact GELU, and its biases are optional.

#include <cmath>

#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/blocks/mlp.h"

namespace telquel {
namespace {

struct Gpt2Config {
  int64_t vocabulary, width, inner_width, layers, heads, context;
  double epsilon;
  Activation activation;
  bool tied, biased, scale_by_width, scale_by_depth;
  Layout layout;
};

Gpt2Config parse_gpt2(const Config& config) {
  const bool nano = config.text("model_type") == "nanogpt";
  if (!config.has("num_attention_heads")) config.require_if_bare("n_head", "the number of attention heads");
  Gpt2Config c{};
  c.vocabulary = config.size("vocab_size", 50257);
  c.width = config.size("hidden_size", config.size("n_embd", 768));
  c.inner_width = config.size("n_inner", 4 * c.width);
  c.layers = config.size("num_hidden_layers", config.size("n_layer", 12));
  c.heads = config.size("num_attention_heads", config.size("n_head", 12));
  if (c.width % c.heads != 0) config.reject("n_head", "a divisor of n_embd");
  c.context =
      config.size("max_position_embeddings", config.size("n_positions", config.size("block_size", 1024)));
  c.epsilon = config.positive("layer_norm_epsilon", 1e-5);
  c.activation = parse_activation(config, "activation_function", nano ? "gelu" : "gelu_new");
  c.biased = !nano || config.flag("bias", true);
  c.tied = config.flag("tie_word_embeddings", true);
  c.scale_by_width = config.flag("scale_attn_weights", true);
  c.scale_by_depth = config.flag("scale_attn_by_inverse_layer_idx", false);
  c.layout = nano ? Layout::kOutputsByInputs : Layout::kInputsByOutputs;
  return c;
}

std::string standard_name(std::string_view name) {
  if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias")) return "";  // causal masks
  const bool bare = !name.starts_with("transformer.") && !name.starts_with("lm_head.");
  std::string renamed = std::string(bare ? "transformer." : "").append(name);
  for (const std::string_view norm : {".ln1.", ".ln2."}) {  // Many nanoGPT forks write ln1 for ln_1.
    if (const size_t at = renamed.find(norm); at != std::string::npos) renamed.insert(at + 3, 1, '_');
  }
  return renamed;
}

Linear take_linear(const Graph& module, const Gpt2Config& c, int64_t outputs, int64_t inputs) {
  Linear linear{module.matrix("", outputs, inputs, c.layout)};
  if (c.biased) linear.bias = module.vector("bias", outputs);
  return linear;
}

Value normalise(const Graph& g, std::string_view name, Value x, const Gpt2Config& c) {
  if (c.biased) return g.layer_norm(name, x, c.epsilon);
  const Norm norm{g.scope(name).vector("weight", c.width), {}, static_cast<float>(c.epsilon), true};
  return g.emit(name, norm, {x}, c.width);
}

Value project(const Graph& module, Value x, const Gpt2Config& c, int64_t width) {
  return module.linear("", x, take_linear(module, c, width, x.width), module.low_rank("", width, x.width));
}

Value attention(const Graph& g, Value x, const Gpt2Config& c, int64_t layer) {
  const Linear qkv = take_linear(g.scope("c_attn"), c, 3 * c.width, c.width);
  const std::optional<LowRank> update = g.low_rank("c_attn", 3 * c.width, c.width);
  const auto third = [&](std::string_view name, int64_t first) {
    std::optional<LowRank> part = update;
    if (part) part->up = part->up.slice_rows(first, c.width);
    return g.linear(name, x, qkv.slice_outputs(first, c.width), part);
  };
  const Value q = third("query", 0);
  const Value k = third("key", c.width);
  const Value v = third("value", 2 * c.width);

  const Heads heads{c.heads, c.heads, c.width / c.heads};
  const KvCache kv = g.kv_cache(k, v, heads);
  double scale = c.scale_by_width ? 1 / std::sqrt(heads.width) : 1;
  if (c.scale_by_depth) scale /= static_cast<double>(layer + 1);
  return project(g.scope("c_proj"), g.attend("attended", q, kv, heads, scale), c, c.width);
}

Value mlp(const Graph& g, Value x, const Gpt2Config& c) {
  const Value inner = g.activate("act", project(g.scope("c_fc"), x, c, c.inner_width), c.activation);
  return project(g.scope("c_proj"), inner, c, c.width);
}

}  // namespace

void gpt2(const Graph& g, const Config& config) {
  const Gpt2Config c = parse_gpt2(config);
  g.checkpoint().rename(standard_name);
  const TokenMatrices vocabulary = take_vocabulary(g, "transformer.wte", c.vocabulary, c.width, c.tied);

  const Graph t = g.scope("transformer");
  const Value tokens = t.embed("wte", vocabulary.embedding);
  Value x = t.add("drop", tokens, t.embed_positions("wpe", t.matrix("wpe", c.context, c.width)));
  for (int64_t i = 0; i < c.layers; ++i) {
    const Graph l = t.layer("h", i);
    x = l.add("post_attention", x, attention(l.scope("attn"), normalise(l, "ln_1", x, c), c, i));
    x = l.add("", x, mlp(l.scope("mlp"), normalise(l, "ln_2", x, c), c));
  }
  x = normalise(t, "ln_f", x, c);
  g.finish(g.linear("lm_head", x, {vocabulary.head}), c.context);
}

}  // namespace telquel
