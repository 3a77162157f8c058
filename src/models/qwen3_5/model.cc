// Qwen3.5, 3.6 and 3.8, dense or with experts, and Qwen3-Next before them. Most layers mix tokens by the
// gated delta rule, and every fourth by attention.

#include <algorithm>

#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/common_keys.h"
#include "models/llama_names.h"
#include "models/qwen3_5/sublayers.h"

namespace telquel::qwen3_5 {
namespace {

constexpr Defaults kDense{
    .vocabulary = 248320, .width = 4096, .layers = 32, .kv_heads = 4, .inner_width = 12288};
constexpr Defaults kSparse{
    .vocabulary = 248320, .width = 2048, .layers = 40, .kv_heads = 2, .experts = 256, .chosen = 8};
constexpr Defaults kNext{.vocabulary = 151936,
                         .width = 2048,
                         .layers = 48,
                         .kv_heads = 2,
                         .inner_width = 5632,
                         .experts = 512,
                         .chosen = 10};

Settings read_family(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string type = checkpoint.model_type();
  if (type != "qwen3_next") return read_settings(config, type.starts_with("qwen3_5_moe") ? kSparse : kDense);
  Settings s = read_settings(config, kNext);
  s.fuses_by_key_head = true;
  s.mixture->route.normalised = config.flag("norm_topk_prob", true);
  const int64_t step = config.size("decoder_sparse_step", 1);
  const std::vector<int64_t> dense = config.integers("mlp_only_layers");
  for (int64_t i = 0; i < s.layers; ++i)
    s.is_sparse[i] = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  return s;
}

// Records a doubt (an error without --force) if these keys differ from their defaults. transformers ignores
// them and vLLM follows them, so the right behaviour would be unclear.
void doubt_gates(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (!config.flag("attn_output_gate", true)) checkpoint.doubt(config.not_implemented("attn_output_gate"));
  if (find_activation(config.text("output_gate_type", "silu")) != Activation::kSilu)
    checkpoint.doubt(config.not_implemented("output_gate_type"));
}

Value add_feed_forward(const Graph& l, Value x, const Settings& s, bool is_sparse) {
  return l.add("", x, feed_forward(l.scope("mlp"), norm(l, "post_attention_layernorm", x, s), s, is_sparse));
}

}  // namespace

void decoder(const Graph& g, const Config& /*config*/) {
  const Settings s = read_family(g.checkpoint());
  doubt_gates(g.checkpoint());
  doubt_guesses(g.checkpoint(), {"rope_theta", "rms_norm_eps"});
  g.checkpoint().rename(llama_tensor_name);
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", s.vocabulary, s.width, s.tied);

  Value x = g.embed("model.embed_tokens", vocabulary.embedding);
  for (int64_t i = 0; i < s.layers; ++i) {
    const Graph l = g.layer("model.layers", i);
    Value h = norm(l, "input_layernorm", x, s);
    h = s.attends[i] ? gated_attention(l.scope("self_attn"), h, s)
                     : gated_delta_net(l.scope("linear_attn"), h, s);
    x = add_feed_forward(l, l.add("post_attention", x, h), s, s.is_sparse[i]);
  }
  x = norm(g, "model.norm", x, s);
  g.finish(g.linear("lm_head", x, {vocabulary.head}), s.context, x);
}

// Multi-token prediction (MTP): one more attention layer, which shares the embedding and the output head.
void draft_head(const Graph& g, const Config& config) {
  check_draft_head(config);
  const Settings s = read_family(g.checkpoint());
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", s.vocabulary, s.width, s.tied);
  const Graph m = g.scope("mtp");

  const Value token = norm(m, "pre_fc_norm_embedding", m.embed("embed_tokens", vocabulary.embedding), s);
  const Value before = norm(m, "pre_fc_norm_hidden", m.input("previous_hidden", s.width), s);
  Value x = m.linear("fc", m.emit("joined", Concatenate{}, {token, before}, 2 * s.width), s.width);
  const Graph l = m.layer("layers", 0);
  const Value h =
      gated_attention(l.scope("self_attn"), norm(l, "input_layernorm", x, s), s, /*skips_first=*/true);
  x = norm(m, "norm", add_feed_forward(l, l.add("post_attention", x, h), s, s.mixture.has_value()), s);
  g.finish(m.linear("lm_head", x, {vocabulary.head}), s.context, x);
}

}  // namespace telquel::qwen3_5
