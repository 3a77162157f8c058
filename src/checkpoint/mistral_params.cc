#include "checkpoint/mistral_params.h"

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace telquel {
namespace {

Json rope_parameters(const Config& params) {
  Json rope = {{"rope_type", "default"}, {"rope_theta", params.number("rope_theta", 1e6)}};
  if (params.has("yarn")) {
    const Config yarn = params.child("yarn");
    rope.update({{"rope_type", "yarn"},
                 {"factor", yarn.positive("factor")},
                 {"original_max_position_embeddings", yarn.size("original_max_position_embeddings")},
                 {"beta_fast", yarn.positive("beta", 32)},
                 {"beta_slow", yarn.positive("alpha", 1)}});
    if (!yarn.flag("apply_scale", true)) rope["attention_factor"] = 1;
  }
  if (params.has("llama_4_scaling")) {
    const Config scaling = params.child("llama_4_scaling");
    rope["llama_4_scaling_beta"] = scaling.number("beta");
    rope["llama_4_scaling_length"] = scaling.size("original_max_position_embeddings");
  }
  return rope;
}

// sliding_window is either one size or a list. A list is a pattern that repeats over the layers, in which
// null means full attention.
void add_window(const Json& window, const Config& params, Json& config) {
  if (!window.is_array()) {
    config["sliding_window"] = window;
    return;
  }
  const int64_t layers = std::min<int64_t>(params.size("n_layers"), 1 << 16);
  for (int64_t layer = 0; !window.empty() && layer < layers; ++layer) {
    const Json& size = window[layer % window.size()];
    config["layer_types"].push_back(size.is_null() ? "full_attention" : "sliding_attention");
    if (size.is_null()) continue;
    if (config.value("sliding_window", size) != size)
      params.reject("sliding_window", "one size for all layers that have one");
    config["sliding_window"] = size;
  }
}

}  // namespace

Config read_mistral_params(const Path& path) {
  const Json document = read_json_file(path);
  const Config params(document, path.string());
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
  Json config = {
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
  };
  if (params.has("sliding_window")) add_window(document["sliding_window"], params, config);
  if (params.has("quantization_config")) config["quantization_config"] = document["quantization_config"];
  if (params.has("quantization")) {
    const Config quantization = params.child("quantization");
    if (const std::string format = quantization.text("qformat_weight"); format != "fp8_e4m3") {
      fail(ErrorCode::kUnsupported, "{} is {}; only fp8_e4m3 is supported",
           quantization.where("qformat_weight"), quote(format));
    }
    const bool fixed = quantization.text("qscheme_act", "") == "TENSOR";
    config["quantization_config"] = {{"quant_method", "fp8"},
                                     {"activation_scheme", fixed ? "static" : "dynamic"}};
  }
  return {std::move(config), path.string()};
}

}  // namespace telquel
