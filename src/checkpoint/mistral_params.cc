#include "checkpoint/mistral_params.h"

#include <algorithm>

#include "base/error.h"

namespace telquel {
namespace {

Json rope_parameters(const Config& params) {
  Json rope = Json::object({{"rope_type", "default"}, {"rope_theta", params.number("rope_theta", 1e6)}});
  if (params.has("yarn")) {
    const Config yarn = params.child("yarn");
    rope.set("rope_type", "yarn")
        .set("factor", yarn.positive("factor"))
        .set("original_max_position_embeddings", yarn.size("original_max_position_embeddings"))
        .set("beta_fast", yarn.positive("beta", 32))
        .set("beta_slow", yarn.positive("alpha", 1));
    if (!yarn.flag("apply_scale", true)) rope.set("attention_factor", 1);
  }
  if (params.has("llama_4_scaling")) {
    const Config scaling = params.child("llama_4_scaling");
    rope.set("llama_4_scaling_beta", scaling.number("beta"));
    rope.set("llama_4_scaling_length", scaling.size("original_max_position_embeddings"));
  }
  return rope;
}

// sliding_window is either one size or a list. A list is a pattern that repeats over the layers, in which
// null means full attention.
void add_window(const Config& params, Json& config) {
  const Json& window = params.value("sliding_window");
  if (!window.is_array()) {
    config.set("sliding_window", window);
    return;
  }
  const int64_t layers = std::min<int64_t>(params.size("n_layers"), 1 << 16);
  for (int64_t layer = 0; !window.items.empty() && layer < layers; ++layer) {
    const Json& size = window.items[layer % window.items.size()];
    config.slot("layer_types").push(size.is_null() ? "full_attention" : "sliding_attention");
    if (size.is_null()) continue;
    if (config.contains("sliding_window") && config["sliding_window"].as<double>() != size.as<double>())
      params.reject("sliding_window", "one size for all layers that have one");
    config.set("sliding_window", size);
  }
}

}  // namespace

Config read_mistral_params(const Path& path) {
  const Config params = Config::from_file(path);
  for (const char* key : {"moe", "kv_lora_rank", "model_type"}) {
    if (!params.has(key) || params.spelling(key) == "transformer") continue;
    fail(ErrorCode::kUnsupported, "{} marks an architecture that is not supported", params.where(key));
  }
  // In Mistral's and Meta's reference code these keys change the computation, in ways that are not
  // implemented.
  for (const char* key : {"interleaved_sliding_window", "lora", "ragged_attention", "rope_scaling",
                          "softmax_scale", "use_scaled_rope"}) {
    if (params.is_set(key)) fail(ErrorCode::kUnsupported, "{}", params.not_implemented(key));
  }
  if (!params.flag("causal", true)) fail(ErrorCode::kUnsupported, "{}", params.not_implemented("causal"));
  Json config = Json::object({
      {"model_type", "ministral3"},
      {"hidden_size", params.size("dim")},
      {"num_hidden_layers", params.size("n_layers")},
      {"intermediate_size", params.size("hidden_dim")},
      {"num_attention_heads", params.size("n_heads")},
      {"num_key_value_heads", params.size("n_kv_heads")},
      {"head_dim", params.size("head_dim", params.size("dim") / params.size("n_heads"))},
      {"rms_norm_eps", params.positive("norm_eps")},
      {"vocab_size", params.size("vocab_size")},
      {"tie_word_embeddings", params.flag("tied_embeddings", false)},
      {"max_position_embeddings", params.size("max_position_embeddings", params.size("max_seq_len", 32768))},
      {"rope_parameters", rope_parameters(params)},
  });
  if (params.has("sliding_window")) add_window(params, config);
  if (params.has("quantization_config"))
    config.set("quantization_config", params.value("quantization_config"));
  if (params.has("quantization")) {
    const Config quantization = params.child("quantization");
    if (const std::string format = quantization.text("qformat_weight"); format != "fp8_e4m3") {
      fail(ErrorCode::kUnsupported, "{} is {}; only fp8_e4m3 is supported",
           quantization.where("qformat_weight"), quote(format));
    }
    const bool fixed = quantization.text("qscheme_act", "") == "TENSOR";
    config.set("quantization_config",
               Json::object({{"quant_method", "fp8"}, {"activation_scheme", fixed ? "static" : "dynamic"}}));
  }
  return {std::move(config), path.string()};
}

}  // namespace telquel
