// DeepSeek V4: hyper-connections (several residual streams that mix), attention over a sliding window and
// over compressed summaries of the past, and a mixture of experts.

#include <array>
#include <cmath>

#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/common_keys.h"
#include "models/deepseek_v4/names.h"
#include "models/deepseek_v4/rounding.h"

namespace telquel {
namespace deepseek {
namespace {

// A layer's two RoPE tables, which have the same frequencies. `token` rotates by the token's position, and
// `block` rotates a compressed key by the first position of its block.
struct Rotaries {
  int32_t token;
  int32_t block;
};

Rotaries declare_rotaries(const Graph& g, Rotary rotary, int64_t block) {
  const int32_t token = g.rotary(rotary);
  rotary.block = block;
  return {token, block == 1 ? token : g.rotary(rotary)};
}

// Interleaved RoPE on the last rotary_dim values of each head.
Rope partial_rope(int32_t rotary, int64_t head_dim, const Settings& c, bool inverse = false) {
  return {.rotary = rotary, .interleaved = true, .nope_dims = head_dim - c.rotary_dim, .inverse = inverse};
}

Value project(const Graph& g, std::string_view name, Value x, int64_t width, double factor = 1) {
  Matrix weight = g.matrix(name, width, x.width);
  mark_input_rounding(weight);
  weight.factor *= static_cast<float>(factor);
  return g.linear(name, x, {weight});
}

// Residual streams.

// Computes a sublayer's hyper-connection weights for reading, writing and mixing the residual streams. The
// output head needs only the read weights.
Value stream_weights(const Graph& g, Value streams, const Settings& c, bool is_head) {
  const int64_t count = is_head ? c.streams : (2 + c.streams) * c.streams;
  const std::string prefix = is_head ? "hc_" : "";
  const Value normed = g.weightless_norm("input_norm", streams, c.epsilon, streams.width);
  const Value logits = g.linear("logits", normed, {g.table(prefix + "fn", count, streams.width)});
  const HyperConnectionWeights op{g.vector(prefix + "base", count),
                                  g.vector(prefix + "scale", is_head ? 1 : 3), c.streams,
                                  is_head ? 0 : c.sinkhorn_iterations, static_cast<float>(c.stream_epsilon)};
  return g.emit("weights", op, {logits}, count);
}

struct SublayerNames {
  std::string_view mixer, norm, output;
};

Value sublayer(const Graph& l, const SublayerNames& names, Value streams, const Settings& c,
               const auto& function) {
  const Value weights = stream_weights(l.scope(names.mixer), streams, c, false);
  const Value read = l.emit(names.mixer, HyperConnectionRead{}, {streams, weights}, c.width);
  const Value y = function(l.rms_norm(names.norm, read, c.epsilon));
  return l.emit(names.output, HyperConnectionWrite{}, {streams, weights, y}, streams.width);
}

// Attention.

// Compresses each block of tokens into one key. The result is valid only at a block's last token, which is
// the one whose row a cache of summaries stores.
Value summarise(const Graph& g, Value x, int64_t dim, Attention kind, Rotaries rotaries, const Settings& c) {
  const bool overlaps = kind == Attention::kSparse;
  const int64_t block = overlaps ? c.sparse_block : c.heavy_block;
  const int64_t spread = overlaps ? 2 : 1;
  const Value values = project(g, "kv_proj", x, spread * dim);
  const Value scores = project(g, "gate_proj", x, spread * dim);
  const Compress op{g.cache("values", values, CacheForm::kState, {spread * block}), block,
                    Compress::Softmax{g.cache("scores", scores, CacheForm::kState, {spread * block}),
                                      g.table("position_bias", block, spread * dim), overlaps}};
  const Value summary = g.rms_norm("kv_norm", g.emit("pooled", op, {}, dim), c.epsilon);
  return g.rope("k_rotated", summary, partial_rope(rotaries.block, dim, c));
}

Value pick_summaries(const Graph& g, Value x, Value low_rank_query, Rotaries rotaries, const Settings& c) {
  const Value key = summarise(g, x, c.index_dim, Attention::kSparse, rotaries, c);
  const CacheId keys = g.cache("keys", round_for_index(g, "k_rounded", key, c), CacheForm::kKeys,
                               {kWholeSequence, c.sparse_block});
  const Value head_weights =
      project(g, "scorer.weights_proj", x, c.index_heads, 1 / std::sqrt(c.index_dim * c.index_heads));
  Value q = project(g, "q_b_proj", low_rank_query, c.index_heads * c.index_dim);
  q = round_for_index(g, "q_rounded", g.rope("q_rotated", q, partial_rope(rotaries.token, c.index_dim, c)),
                      c);
  return g.emit("picks", SelectKeys{keys, c.index_heads, c.index_picks}, {q, head_weights}, c.index_picks);
}

Value attention(const Graph& g, Value x, Attention kind, Rotaries rotaries, const Settings& c) {
  const Rope rope = partial_rope(rotaries.token, c.head_dim, c);
  Value low_rank_query = project(g, "q_a_proj", x, c.query_rank);
  Value key = project(g, "kv_proj", x, c.head_dim);
  key = g.rope("k_rotated", g.rms_norm("kv_norm", key, c.epsilon), rope);
  AttendShared op{
      .recent = g.cache("keys", round_entry(g, "k_rounded", key, c), CacheForm::kKeysAsValues, {c.window}),
      .sinks = g.vector("sinks", c.heads),
      .scale = static_cast<float>(1 / std::sqrt(c.head_dim))};

  low_rank_query = g.rms_norm("q_a_norm", low_rank_query, c.epsilon);
  Value q = project(g, "q_b_proj", low_rank_query, c.heads * c.head_dim);
  q = g.rope("q_rotated", g.weightless_norm("q_b_norm", q, c.epsilon, c.head_dim), rope);
  std::vector inputs{q};

  if (kind != Attention::kSliding) {
    const Graph compressor = g.scope("compressor");
    const Value summary = summarise(compressor, x, c.head_dim, kind, rotaries, c);
    op.summaries =
        compressor.cache("keys", round_entry(compressor, "k_rounded", summary, c), CacheForm::kKeysAsValues,
                         {kWholeSequence, kind == Attention::kSparse ? c.sparse_block : c.heavy_block});
    if (kind == Attention::kSparse)
      inputs.push_back(pick_summaries(compressor.scope("indexer"), x, low_rank_query, rotaries, c));
  }

  // The values are the rotated keys, so the result is rotated back by the query's own position.
  Value o = g.emit("attended", op, inputs, q.width);
  o = g.rope("unrotated", o, partial_rope(rotaries.token, c.head_dim, c, true));
  Linear grouped{
      g.matrix("o_a_proj", c.output_groups * c.output_rank, o.width / c.output_groups), {}, c.output_groups};
  grouped.weight.input_rounding.reset();
  return project(g, "o_b_proj", g.linear("o_a_proj", o, grouped), c.width);
}

// Experts.

Value mixture_of_experts(const Graph& g, Value x, bool hashed, const Settings& c) {
  Route route = c.mixture.route;
  std::optional<Value> picks;
  if (hashed) {
    picks = g.embed("picks", take_indices(g.checkpoint(), g.path("gate.tid2eid"), c.vocabulary, route.count,
                                          c.mixture.experts));
  } else {
    route.bias = g.vector("gate.e_score_correction_bias", c.mixture.experts);
  }
  Experts experts = take_experts(g, c.mixture, c.width);
  for (Expert& expert : experts.experts) {
    for (Matrix* matrix : {&expert.gate, &expert.up, &expert.down}) mark_input_rounding(*matrix);
  }
  const Value routed = routed_experts(g, "experts", x, route, std::move(experts), picks);

  const Graph shared = g.scope("shared_experts");
  const Value gate = project(shared, "gate_proj", x, c.mixture.inner_width);
  const Value up = project(shared, "up_proj", x, c.mixture.inner_width);
  return g.add("", routed,
               project(shared, "down_proj", shared.glu("gated", gate, up, c.mixture.glu), c.width));
}

void build(const Graph& g, const Settings& c) {
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", c.vocabulary, c.width, c.tied);
  const std::array by_attention{declare_rotaries(g, c.sliding_rotary, 1),
                                declare_rotaries(g, c.compressed_rotary, c.sparse_block),
                                declare_rotaries(g, c.compressed_rotary, c.heavy_block)};

  const Value embedding = g.embed("model.embed_tokens", vocabulary.embedding);
  Value streams = g.emit("model.streams", Repeat{c.streams}, {embedding}, c.streams * c.width);
  for (int64_t i = 0; i < std::ssize(c.layers); ++i) {
    const Graph l = g.layer("model.layers", i);
    const Layer& layer = c.layers[i];
    const Rotaries rotaries = by_attention[static_cast<size_t>(layer.attention)];
    streams = sublayer(l, {"attn_hc", "input_layernorm", "post_attention"}, streams, c, [&](Value x) {
      return attention(l.scope("self_attn"), x, layer.attention, rotaries, c);
    });
    streams = sublayer(l, {"ffn_hc", "post_attention_layernorm", ""}, streams, c,
                       [&](Value x) { return mixture_of_experts(l.scope("mlp"), x, layer.hashed, c); });
  }
  const Value weights = stream_weights(g.scope("model.hc_head"), streams, c, true);
  const Value x = g.emit("model.hc_head", HyperConnectionRead{}, {streams, weights}, c.width);
  g.finish(g.linear("lm_head", g.rms_norm("model.norm", x, c.epsilon), {vocabulary.head}), c.context);
}

}  // namespace
}  // namespace deepseek

void deepseek_v4(const Graph& g, const Config& config) {
  const deepseek::Settings settings = deepseek::parse_settings(config);
  doubt_guesses(g.checkpoint(),
                {"rope_theta", "compress_rope_theta", "rms_norm_eps", "routed_scaling_factor"});
  g.checkpoint().rename(deepseek::tensor_name);
  deepseek::build(g, settings);
}

}  // namespace telquel
