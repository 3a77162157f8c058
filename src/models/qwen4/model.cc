// Qwen3.8-Flash-Next and Qwen4. They have the sublayers of Qwen3.5, but gated residual streams in place of
// the layer norms, attention to a few picked blocks of keys, and a table of n-gram embeddings.

#include <algorithm>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "models/architectures.h"
#include "models/blocks/head.h"
#include "models/common_keys.h"
#include "models/llama_names.h"
#include "models/qwen3_5/sublayers.h"
#include "models/qwen4/settings.h"

namespace telquel::qwen4 {
namespace {

// Residual streams.

// RMSNorm of each stream alone, with a factor of 1 + weight that is the stream's own.
Value norm_streams(const Graph& g, std::string_view name, Value streams, const Settings& s) {
  const Norm op{.weight = g.scope(name).vector("weight", streams.width),
                .epsilon = static_cast<float>(s.epsilon),
                .group_size = s.width,
                .offset = qwen3_5::norm_offset(g)};
  return g.emit(name, op, {streams}, streams.width);
}

Value for_each_stream(const Graph& g, std::string_view name, Value x, const Settings& s) {
  return g.emit(name, Repeat{s.streams}, {x}, s.streams * x.width);
}

// A projection of all streams, divided by their number.
Value project_streams(const Graph& g, std::string_view name, Value normed, int64_t width, const Settings& s) {
  Matrix weight = g.matrix(name, width, normed.width);
  weight.factor /= static_cast<float>(s.streams);
  return g.linear(name, normed, {weight});
}

struct Reading {
  Value x;
  Value write_gates;  // one for each stream, if the reader writes
};

// The mean of the normalised streams, in which each channel of each stream has a sigmoid gate.
Reading read_streams(const Graph& g, Value streams, const Settings& s, bool writes) {
  const Value normed = norm_streams(g, "hc_norm", streams, s);
  const Value down = project_streams(g, "input_mix_weight_down", normed, s.gate_rank, s);
  Value write_gates{};
  if (writes)
    write_gates = g.activate("write_gates", project_streams(g, "block_inject_weight", normed, s.streams, s),
                             Activation::kSigmoid);
  const Value up =
      g.linear("input_mix_weight_up", g.activate("activated", down, Activation::kSilu), streams.width);
  const Value gates = g.activate("read_gates", up, Activation::kSigmoid);
  const HyperConnectionRead mean{.by_channel = true, .scale = 1 / static_cast<float>(s.streams)};
  return {g.emit("", mean, {normed, gates}, s.width), write_gates};
}

Value write_streams(const Graph& g, std::string_view name, Value streams, const Reading& reading, Value y) {
  return g.emit(name, HyperConnectionWrite{.mixes = false, .scale = 2}, {streams, reading.write_gates, y},
                streams.width);
}

// Block-sparse attention.

// Returns the indexer's queries and its key. GGUF has a matrix for each.
std::pair<Value, Value> project_for_index(const Graph& g, Value x, const Indexer& indexer) {
  const int64_t queries = indexer.heads * indexer.dim;
  if (g.checkpoint().is_gguf())
    return {g.linear("index_q_proj", x, queries), g.linear("index_k_proj", x, indexer.dim)};
  const Value fused = g.linear("index_qk_proj", x, queries + indexer.dim);
  return {g.columns("query", fused, {0, queries, fused.width}),
          g.columns("key", fused, {queries, indexer.dim, fused.width})};
}

// A block's index key is the mean of its tokens' keys, rotated by the block's first position.
BlockPicks pick_blocks(const Graph& g, Value x, const Settings& s) {
  const auto [heads, dim, block, picks] = s.indexer;
  auto [q, k] = project_for_index(g, x, s.indexer);
  Rotary by_block = s.rotary;
  by_block.block = block;
  const int64_t trailing = dim - 2 * std::ssize(s.rotary.frequencies);

  q = norm(g, "q_layernorm", q, s, dim);
  q = g.rope("q_rotated", q, {.rotary = g.rotary(s.rotary), .trailing = trailing});
  k = g.emit("pooled", Compress{g.cache("recent_keys", k, CacheForm::kState, {block}), block}, {}, dim);
  k = g.rope("k_rotated", norm(g, "k_layernorm", k, s), {.rotary = g.rotary(by_block), .trailing = trailing});
  const SelectKeys select{g.cache("keys", k, CacheForm::kKeys, {kWholeSequence, block}), heads, picks};
  return {g.emit("picks", select, {q}, picks), block};
}

// N-gram embeddings.

int64_t next_prime(int64_t after) {
  const auto is_prime = [](int64_t number) {
    for (int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
      if (number % divisor == 0) return false;
    }
    return number > 1;
  };
  while (!is_prime(++after)) {
  }
  return after;
}

// Each hash head owns a prime number of rows: the next prime after `last_prime`, continuing across heads and
// layers. The sizes are recomputed here because the checkpoint's list of them may not be downloaded yet.
Value embed_ngrams(const Graph& g, const Ngrams& n, int64_t& last_prime) {
  Checkpoint& checkpoint = g.checkpoint();
  auto [shards, scale] = take_sharded_table(checkpoint, g.path("ngram_embedding"), n.dim);
  int64_t needed = 0;
  for (int64_t head = 0; head < n.heads; ++head) needed += last_prime = next_prime(last_prime);
  needed = round_up(needed, n.row_multiple);
  int64_t stored = 0;
  for (const Matrix& shard : shards) stored += shard.rows;
  if (stored != needed) {
    fail(ErrorCode::kBadFile,
         "{}: {} has {} rows in {} shards, but the config's ngram_vocab_size_base asks for {}; check that no "
         "shard is missing",
         checkpoint.path().string(), g.path("ngram_embedding"), stored, shards.size(), needed);
  }
  EmbedNgrams op{std::move(shards),
                 std::move(scale),
                 take_integers(checkpoint, g.path("layer_multipliers"), n.longest),
                 take_integers(checkpoint, g.path("ngram_heads_vocab_sizes"), n.heads),
                 take_integers(checkpoint, g.path("ngram_heads_offsets"), n.heads),
                 n.boundary};
  return g.emit("", std::move(op), {}, n.heads * n.dim);
}

// Per-layer embeddings (PLE). The n-gram embedding is projected to one value, and to a key for each residual
// stream. Each stream receives the value, gated by the dot product of the stream and its key.
Value ngram_features(const Graph& g, Value streams, const Settings& s, int64_t& last_prime) {
  const Value embedding = embed_ngrams(g.scope("ple_embedding"), s.ngrams, last_prime);
  Value keys = g.linear("key_proj", embedding, streams.width);
  const Value value = g.linear("value_proj", embedding, s.width);
  keys = norm_streams(g, "norm_key", keys, s);
  const Value queries = norm_streams(g, "norm_query", streams, s);
  const Value gates = g.emit("gates", NgramGate{s.width}, {keys, queries}, s.streams);
  const Value gated = g.emit("gated", Glu{}, {gates, for_each_stream(g, "values", value, s)}, streams.width);
  const Matrix taps = take_squeezed(g.checkpoint(), g.path("conv1d.weight"), streams.width, s.ngrams.taps);
  const Value convolved =
      g.convolve("convolved", norm_streams(g, "norm_conv", gated, s), taps, {}, s.ngrams.longest);
  return g.add("", gated, g.activate("activated", convolved, Activation::kSilu));
}

// Layers.

Value sparse_attention(const Graph& g, Value x, const Settings& s, bool skips_first) {
  return gated_attention(g, x, s, skips_first, pick_blocks(g.scope("indexer"), x, s));
}

Value decoder_layer(const Graph& l, Value streams, const Settings& s, bool attends,
                    bool skips_first = false) {
  Reading in = read_streams(l.scope("attn_hyper_connection"), streams, s, true);
  const Value mixed = attends ? sparse_attention(l.scope("self_attn"), in.x, s, skips_first)
                              : gated_delta_net(l.scope("linear_attn"), in.x, s);
  streams = write_streams(l, "post_attention", streams, in, mixed);
  in = read_streams(l.scope("mlp_hyper_connection"), streams, s, true);
  return write_streams(l, "", streams, in, feed_forward(l.scope("mlp"), in.x, s, s.mixture.has_value()));
}

}  // namespace

void decoder(const Graph& g, const Config& /*config*/) {
  const Settings s = read_settings(g.checkpoint());
  doubt_guesses(g.checkpoint(), {"rope_theta", "rms_norm_eps"});
  g.checkpoint().rename(llama_tensor_name);
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", s.vocabulary, s.width, s.tied);

  Value streams = for_each_stream(g, "model.streams", g.embed("model.embed_tokens", vocabulary.embedding), s);
  int64_t last_prime = s.ngrams.least_rows - 1;
  for (int64_t i = 0; i < s.layers; ++i) {
    const Graph l = g.layer("model.layers", i);
    if (std::ranges::binary_search(s.ngrams.layers, i))
      streams = l.add("post_ple", streams, ngram_features(l.scope("ple"), streams, s, last_prime));
    streams = decoder_layer(l, streams, s, s.attends[i]);
  }
  const Value x = read_streams(g.scope("model.hyper_connection_mixer"), streams, s, false).x;
  g.finish(g.linear("lm_head", x, {vocabulary.head}), s.context, streams);
}

// Multi-token prediction (MTP): one more attention layer. Each of its streams starts from the same stream of
// the token before, plus the token's embedding.
void draft_head(const Graph& g, const Config& config) {
  check_draft_head(config);
  const Settings s = read_settings(g.checkpoint());
  const TokenMatrices vocabulary = take_vocabulary(g, "model.embed_tokens", s.vocabulary, s.width, s.tied);
  const Graph m = g.scope("mtp");

  Value token = norm(m, "pre_fc_norm_embedding", m.embed("embed_tokens", vocabulary.embedding), s);
  // GGUF joins fc_embedding and fc_hidden by their columns, into one matrix for the two inputs together.
  const bool is_joined = g.checkpoint().is_gguf();
  if (!is_joined) token = m.linear("fc_embedding", token, s.width);
  const Value before =
      norm_streams(m, "pre_fc_norm_hidden", m.input("previous_hidden", s.streams * s.width), s);
  const Linear fc{is_joined ? m.matrix("fc", s.width, 2 * s.width) : m.matrix("fc_hidden", s.width, s.width)};
  Value streams{};
  for (int64_t i = 0; i < s.streams; ++i) {
    const Graph one = m.scope("streams").scope(std::to_string(i));
    const Value previous = one.part("previous", before, i, s.streams);
    const Value x =
        is_joined ? one.linear("", one.emit("inputs", Concatenate{}, {token, previous}, 2 * s.width), fc)
                  : one.add("", token, one.linear("fc_hidden", previous, fc));
    streams = i == 0 ? x : one.emit("joined", Concatenate{}, {streams, x}, streams.width + x.width);
  }
  streams = decoder_layer(m.layer("layers", 0), streams, s, /*attends=*/true, /*skips_first=*/true);
  const Value x = read_streams(m.scope("hyper_connection_mixer"), streams, s, false).x;
  g.finish(m.linear("lm_head", x, {vocabulary.head}), s.context, streams);
}

}  // namespace telquel::qwen4
