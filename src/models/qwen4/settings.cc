#include "models/qwen4/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "program/ngrams.h"

namespace telquel::qwen4 {
namespace {

constexpr qwen3_5::Defaults kDense{.vocabulary = 248320,
                                   .width = 2048,
                                   .layers = 40,
                                   .kv_heads = 2,
                                   .inner_width = 12288,
                                   .rotary_share = 1,
                                   .has_indexer = true};
constexpr qwen3_5::Defaults kSparse{.vocabulary = 248320,
                                    .width = 2048,
                                    .layers = 40,
                                    .kv_heads = 2,
                                    .experts = 512,
                                    .chosen = 10,
                                    .rotary_share = 1,
                                    .has_indexer = true};

int64_t size_within(const Config& config, std::string_view key, std::optional<int64_t> usual, int64_t least,
                    int64_t most) {
  const int64_t size = config.size(key, usual);
  if (size < least || size > most) config.reject(key, fmt::format("from {} to {}", least, most));
  return size;
}

Activation read_delta_gate(const Config& config) {
  const char* key = config.has("output_gate_type") ? "output_gate_type" : "hidden_act";
  const std::string name = config.text(key, "silu");
  if (name != "silu" && name != "sigmoid")
    config.reject(key, "silu or sigmoid, as the gate of the delta rule");
  return name == "silu" ? Activation::kSilu : Activation::kSigmoid;
}

// qwen4_exp has no defaults for these keys.
Indexer read_indexer(const Config& config, const Settings& s, bool has_defaults) {
  constexpr int64_t kMostHeads = 4096;
  constexpr int64_t kWidestHead = 65536;
  constexpr int64_t kLargestBudget = 1 << 20;
  const auto usual = [&](int64_t value) { return has_defaults ? std::optional(value) : std::nullopt; };
  if (config.size("indexer_kv_heads", usual(1)) != 1) config.reject("indexer_kv_heads", "1");
  const int64_t block = size_within(config, "indexer_compress_ratio", usual(4), 1, kLargestBlock);
  const int64_t budget = size_within(config, "indexer_budget", usual(2048), 2, kLargestBudget);
  if (budget % block != 0) config.reject("indexer_budget", "a multiple of indexer_compress_ratio");
  return {
      size_within(config, "indexer_n_heads", usual(s.mixture ? 4 : 16), 1, kMostHeads),
      size_within(config, "indexer_head_dim", usual(256), 2 * std::ssize(s.rotary.frequencies), kWidestHead),
      block, budget / block};
}

Ngrams read_ngrams(const Config& config, const Settings& s) {
  std::set<int64_t> layers;
  for (const int64_t id : config.integers("ple_layer_ids")) {
    if (id < 1 || id > s.layers || s.attends[id - 1]) {
      // A model that --set has shortened just lacks the tables of its dropped layers.
      if (id > s.layers && config.is_override("num_hidden_layers")) continue;
      config.reject("ple_layer_ids", "layers of linear_attention, counted from 1");
    }
    layers.insert(id - 1);
  }
  if (layers.empty()) return {};
  Ngrams n{.layers = {layers.begin(), layers.end()},
           .longest = size_within(config, "ngram_size", 3, 2, kLongestNgram)};
  n.heads = (n.longest - 1) * size_within(config, "heads_per_ngram", 8, 1, kMostNgramHeads / (n.longest - 1));
  const int64_t width = config.size("ple_embed_dim", s.width);
  if (width % n.heads != 0)
    config.reject("ple_embed_dim", fmt::format("a multiple of {}, the number of n-gram heads", n.heads));
  n.dim = width / n.heads;
  n.least_rows = config.size("ngram_vocab_size_base", 20'000'000);
  n.row_multiple = config.size("make_ngram_vocab_size_divisible_by", 128);
  n.taps = size_within(config, "ple_conv_kernel_size", 4, 1, kLongestConvolution);
  const std::vector<int64_t> ends = config.integers("eos_token_id");
  if (ends.empty() || ends[0] < 0 || ends[0] > INT32_MAX)
    config.reject("eos_token_id", "a token, at which n-grams end");
  n.boundary = static_cast<TokenId>(ends[0]);
  return n;
}

}  // namespace

Settings read_settings(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string type = checkpoint.model_type();
  const bool is_dense = type == "qwen4" || type == "qwen4_text";
  Settings s{qwen3_5::read_settings(config, is_dense ? kDense : kSparse)};
  s.context = std::min<int64_t>(s.context, 1 << 24);  // picks are floats, which hold no larger index exactly
  s.delta_gate = read_delta_gate(config);
  s.streams = size_within(config, "hc_count", 4, 2, kMostResidualStreams);
  s.gate_rank = config.size("hc_lowrank", 320);
  s.indexer = read_indexer(config, s, !type.starts_with("qwen4_exp"));
  if (is_dense) return s;
  s.mixture->route.normalised = config.flag("norm_topk_prob", true);
  s.ngrams = read_ngrams(config, s);
  return s;
}

void check_draft_head(const Config& config) {
  qwen3_5::check_draft_head(config);
  if (config.integer("num_mtp_layers", 1) != 1) config.reject("num_mtp_layers", "1");
  const Config mtp = config.child("mtp");
  for (const auto& [holder, key] : {std::pair{&config, "mtp_layer_types"}, {&mtp, "layer_types"}}) {
    for (const std::string& type : holder->texts(key)) {
      if (!qwen3_5::names_attention(type, true)) holder->reject(key, "full_attention");
    }
  }
  if (mtp.has("mtp_use_hidden_state_from_layer")) mtp.reject("mtp_use_hidden_state_from_layer", "null");
}

}  // namespace telquel::qwen4
