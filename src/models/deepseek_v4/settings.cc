#include "models/deepseek_v4/settings.h"

#include <fmt/format.h>

#include <algorithm>

#include "models/blocks/mlp.h"
#include "models/blocks/rope.h"

namespace telquel::deepseek {
namespace {

constexpr std::string_view kSparseName = "compressed_sparse_attention";
constexpr std::string_view kHeavyName = "heavily_compressed_attention";

int64_t size_up_to(const Config& config, std::string_view key, int64_t usual, int64_t most) {
  const int64_t size = config.size(key, usual);
  if (size > most) config.reject(key, fmt::format("at most {}", most));
  return size;
}

// The config's lists may be longer than the model, since they include the multi-token prediction layers.
std::vector<Attention> parse_attention_kinds(const Config& config, int64_t layers) {
  std::vector<Attention> kinds;
  const std::string_view key = config.has("layer_types") ? "layer_types" : "compress_ratios";
  if (key == "layer_types") {
    for (const std::string& type : config.texts(key)) {
      if (type != "sliding_attention" && type != kSparseName && type != kHeavyName)
        config.reject(key,
                      fmt::format("sliding_attention, {} or {} for each layer", kSparseName, kHeavyName));
      const Attention compressed = type == kSparseName ? Attention::kSparse : Attention::kHeavy;
      kinds.push_back(type == "sliding_attention" ? Attention::kSliding : compressed);
    }
  } else if (config.has(key)) {
    for (const int64_t ratio : config.integers(key)) {
      if (ratio != 0 && ratio != 4 && ratio != 128) config.reject(key, "0, 4 or 128 for each layer");
      const Attention compressed = ratio == 4 ? Attention::kSparse : Attention::kHeavy;
      kinds.push_back(ratio == 0 ? Attention::kSliding : compressed);
    }
  } else {
    for (int64_t i = 0; i < layers; ++i)
      kinds.push_back(i > 2 && i % 2 != 0 ? Attention::kSparse : Attention::kHeavy);
  }
  if (std::ssize(kinds) < layers) config.reject(key, fmt::format("a list for all {} layers", layers));
  return kinds;
}

std::vector<Layer> parse_layers(const Config& config) {
  const int64_t count = size_up_to(config, "num_hidden_layers", 43, 1 << 16);
  const std::vector<Attention> kinds = parse_attention_kinds(config, count);
  const std::vector<std::string> routers = config.texts("mlp_layer_types");
  const auto is_known = [](std::string_view type) { return type == "moe" || type == "hash_moe"; };
  if (!routers.empty() && (std::ssize(routers) < count || !std::ranges::all_of(routers, is_known)))
    config.reject("mlp_layer_types", "moe or hash_moe for each layer");
  const int64_t hashed = routers.empty() ? config.integer("num_hash_layers", 3) : 0;
  if (hashed < 0) config.reject("num_hash_layers", "0 or more");
  std::vector<Layer> layers(count);
  for (int64_t i = 0; i < count; ++i)
    layers[i] = {kinds[i], routers.empty() ? i < hashed : routers[i] == "hash_moe"};
  return layers;
}

void parse_rotaries(const Config& config, Settings& c) {
  const std::string_view key =
      config.has("partial_rotary_factor") ? "partial_rotary_factor" : "qk_rope_head_dim";
  const auto head = static_cast<double>(c.head_dim);
  const double dim = key == "qk_rope_head_dim" ? config.positive(key, head / 8) : head * config.positive(key);
  c.rotary_dim = dim <= head ? static_cast<int64_t>(dim) : 0;
  if (c.rotary_dim == 0 || c.rotary_dim % 2 != 0 || c.rotary_dim > c.index_dim)
    config.reject(key, "such that an even number of values turn, within head_dim and index_head_dim");

  const Config parameters = config.child("rope_parameters");
  const bool by_kind = parameters.has("main") && parameters.has("compress");
  const auto rotary = [&](const Config& settings, std::string_view theta_key, double usual) {
    const bool own = by_kind && settings.has("rope_theta") && !config.is_override(theta_key);
    const Config& holder = own ? settings : config;
    if (own) theta_key = "rope_theta";
    const double theta = holder.number(theta_key, usual);
    if (theta <= 1) holder.reject(theta_key, "above 1");
    return scaled_rotary(Config(), settings, theta, c.rotary_dim, c.context);
  };
  Config scaling = config.has("rope_scaling") ? config.child("rope_scaling") : parameters;
  if (by_kind) scaling = parameters.child("compress");
  c.sliding_rotary = rotary(by_kind ? parameters.child("main") : Config(), "rope_theta", 10000);
  c.compressed_rotary = rotary(scaling, "compress_rope_theta", 160000);
  if (!by_kind && !scaling.has("attention_factor")) c.compressed_rotary.magnitude = 1;
}

void parse_attention(const Config& config, Settings& c) {
  c.heads = size_up_to(config, "num_attention_heads", 64, 1 << 16);
  c.head_dim = size_up_to(config, "head_dim", 512, 1 << 16);
  c.query_rank = config.size("q_lora_rank", 1024);
  c.output_groups = config.size("o_groups", 8);
  if (c.heads * c.head_dim % c.output_groups != 0)
    config.reject("o_groups", "a divisor of the heads' total width");
  c.output_rank = config.size("o_lora_rank", 1024);
  c.window = config.size("sliding_window", 128);
  const auto block = [&](std::string_view older_key, std::string_view kind, int64_t usual) {
    if (config.has(older_key)) return size_up_to(config, older_key, usual, kLargestBlock);
    return size_up_to(config.child("compress_rates"), kind, usual, kLargestBlock);
  };
  c.sparse_block = block("compress_rate_csa", kSparseName, 4);
  c.heavy_block = block("compress_rate_hca", kHeavyName, 128);
  c.index_heads = size_up_to(config, "index_n_heads", 64, 1 << 16);
  c.index_dim = size_up_to(config, "index_head_dim", 128, 1 << 16);
  c.index_picks = size_up_to(config, "index_topk", 512, 1 << 20);
  parse_rotaries(config, c);
}

Mixture parse_experts(const Config& config) {
  Mixture mixture{
      .inner_width = config.size("moe_intermediate_size", 2048),
      .route = {.scoring = Route::kRootOfSoftplus,
                .normalised = true,
                .scale = static_cast<float>(config.positive("routed_scaling_factor", 1.5))},
      .glu = {parse_activation(config, "hidden_act", "silu"),
              static_cast<float>(config.positive("swiglu_limit", 10))},
  };
  parse_mixture(config, "n_routed_experts", 256, 6, mixture);
  return mixture;
}

// Rejects other values for the keys that all published models set alike, since those would change the maths.
void reject_variations(const Config& config) {
  for (const std::string_view key : {"num_key_value_heads", "n_shared_experts"}) {
    if (config.integer(key, 1) != 1) config.reject(key, "1 in this architecture");
  }
  for (const std::string_view key : {"attention_bias", "mlp_bias"}) {
    if (config.flag(key, false)) config.reject(key, "false in this architecture");
  }
  if (!config.flag("norm_topk_prob", true)) config.reject("norm_topk_prob", "true in this architecture");
  if (config.text("scoring_func", "sqrtsoftplus") != "sqrtsoftplus")
    config.reject("scoring_func", "sqrtsoftplus in this architecture");
}

}  // namespace

Settings parse_settings(const Config& config) {
  reject_variations(config);
  Settings c{};
  c.vocabulary = config.size("vocab_size", 129280);
  c.width = config.size("hidden_size", 4096);
  // The indices of picked keys are held in f32, which is exact up to 2^24.
  c.context = size_up_to(config, "max_position_embeddings", 1 << 20, 1 << 24);
  c.tied = config.flag("tie_word_embeddings", false);
  c.epsilon = config.positive("rms_norm_eps", 1e-6);
  c.layers = parse_layers(config);
  c.streams = size_up_to(config, "hc_mult", 4, kMostResidualStreams);
  c.sinkhorn_iterations = size_up_to(config, "hc_sinkhorn_iters", 20, 10000);
  c.stream_epsilon = config.positive("hc_eps", 1e-6);
  parse_attention(config, c);
  c.mixture = parse_experts(config);
  return c;
}

}  // namespace telquel::deepseek
