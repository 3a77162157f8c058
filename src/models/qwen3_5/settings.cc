#include "models/qwen3_5/settings.h"

#include <fmt/format.h>

#include "models/blocks/rope.h"

namespace telquel::qwen3_5 {
namespace {

std::vector<bool> read_layer_types(const Config& config, int64_t layers, bool has_indexer) {
  constexpr int64_t kMostLayers = 4096;
  if (layers > kMostLayers) config.reject("num_hidden_layers", fmt::format("at most {}", kMostLayers));
  std::vector<bool> attends(layers);
  if (!config.has("layer_types")) {
    const int64_t interval = config.size("full_attention_interval", 4);
    for (int64_t i = 0; i < layers; ++i) attends[i] = (i + 1) % interval == 0;
    return attends;
  }
  const std::vector<std::string> types = config.texts("layer_types");
  for (int64_t i = 0; i < layers; ++i) {
    if (i >= std::ssize(types) || (types[i] != "linear_attention" && !names_attention(types[i], has_indexer)))
      config.reject("layer_types", "linear_attention or full_attention for each layer");
    attends[i] = types[i] != "linear_attention";
  }
  return attends;
}

void read_attention(const Config& config, const Defaults& usual, Settings& s) {
  config.require_if_bare("num_attention_heads", "the number of query heads");
  s.heads = {config.size("num_attention_heads", 16), config.size("num_key_value_heads", usual.kv_heads),
             config.size("head_dim", 256)};
  if (s.heads.queries % s.heads.keys != 0)
    config.reject("num_key_value_heads", "a divisor of num_attention_heads");
  s.attention_bias = bias_if(config.flag("attention_bias", false));
  // Text tokens have the same position on all three axes of M-RoPE, so mrope_section can be ignored.
  s.rotary = parse_rope(config, s.heads.width, s.context, 10000, usual.rotary_share);
}

void read_delta_rule(const Config& config, Settings& s) {
  const auto head_dim = [&](std::string_view key) {
    const int64_t dim = config.size(key, 128);
    if (dim > kWidestDeltaHead) config.reject(key, fmt::format("at most {}", kWidestDeltaHead));
    return dim;
  };
  s.delta = {config.size("linear_num_key_heads", 16), config.size("linear_num_value_heads", 32),
             head_dim("linear_key_head_dim"), head_dim("linear_value_head_dim")};
  if (s.delta.values % s.delta.keys != 0)
    config.reject("linear_num_key_heads", "a divisor of linear_num_value_heads");
  s.taps = config.size("linear_conv_kernel_dim", 4);
  if (s.taps < 2 || s.taps > kLongestRecurrentConv)
    config.reject("linear_conv_kernel_dim", fmt::format("from 2 to {}", kLongestRecurrentConv));
  s.delta_gate = Activation::kSilu;
}

void read_feed_forward(const Config& config, const Defaults& usual, Settings& s) {
  if (usual.inner_width > 0) s.inner_width = config.size("intermediate_size", usual.inner_width);
  s.is_sparse.assign(s.layers, usual.experts > 0);
  if (usual.experts == 0) return;
  Mixture& mixture = s.mixture.emplace(Mixture{.inner_width = config.size("moe_intermediate_size", 512),
                                               .route = {.scoring = Route::kSoftmax, .normalised = true},
                                               .glu = {s.activation}});
  parse_mixture(config, "num_experts", usual.experts, usual.chosen, mixture);
  s.shared_width = config.size("shared_expert_intermediate_size", 512);
}

}  // namespace

Settings read_settings(const Config& config, const Defaults& usual) {
  Settings s{};
  s.vocabulary = config.size("vocab_size", usual.vocabulary);
  s.width = config.size("hidden_size", usual.width);
  s.layers = config.size("num_hidden_layers", usual.layers);
  s.context = config.size("max_position_embeddings", 32768);
  s.epsilon = config.positive("rms_norm_eps", 1e-6);
  s.activation = parse_activation(config, "hidden_act", "silu");
  // transformers' text-only class reads text_config's key, and its multimodal class the outer one. A stored
  // head is used either way, so accepting both agrees with whichever class can load the checkpoint.
  s.tied = config.flag("tie_word_embeddings", false) || config.flag("outer_tie_word_embeddings", false);
  s.attends = read_layer_types(config, s.layers, usual.has_indexer);
  read_attention(config, usual, s);
  read_delta_rule(config, s);
  read_feed_forward(config, usual, s);
  return s;
}

bool names_attention(std::string_view type, bool has_indexer) {
  return type == "full_attention" ||
         (has_indexer && (type == "indexed_attention" || type == "qwen_sparse_attention"));
}

void check_draft_head(const Config& config) {
  if (config.integer("mtp_num_hidden_layers", 1) != 1) config.reject("mtp_num_hidden_layers", "1");
  if (config.flag("mtp_use_dedicated_embeddings", false))
    config.reject("mtp_use_dedicated_embeddings", "false");
}

}  // namespace telquel::qwen3_5
