// Reads the configs of NVIDIA's ModelOpt.

#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {

// telquel never quantises the KV cache, so the kv_cache keys are harmless.
const std::string_view kModelOptKeys =
    "quant_algo moe_quant_algo quantized_layers config_groups group_size has_zero_point pre_quant_scale "
    "lora_rank producer kv_cache_quant_algo kv_cache_scheme kv_cache_quantized_layers "
    "kv_cache_schema_version kv_cache_deployment_supported";

namespace {

void read_algorithm(const Config& holder, Quantization& q) {
  const std::string algorithm = covered_text(
      holder, "quant_algo", "mixed_precision",
      {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8", "nvfp4", "w4a16_nvfp4", "mixed_precision"});
  doubt_if_set(holder, "has_zero_point pre_quant_scale lora_rank", q);
  if (algorithm == "fp8") q.fp8_inputs = Quantization::Inputs::kStatic;
  if (algorithm == "fp8_per_channel_per_token") q.fp8_inputs = Quantization::Inputs::kDynamic;
}

}  // namespace

void check_modelopt_layers(const Config& config, Quantization& q) {
  read_algorithm(config, q);
  doubt_unless_matches(config, "moe_quant_algo", "nvfp4|w4a16_nvfp4|fp8", q);
  check_config_groups(config, q);
  const Config layers = config.child("quantized_layers");
  for (const std::string& name : layers.keys()) {
    read_algorithm(layers.child(name), q);
    doubt_unknown(layers.child(name), {"awq_block_size", kModelOptKeys}, q);
  }
}

void read_modelopt(const Config& config, Quantization& q) {
  check_modelopt_layers(config, q);
  doubt_unknown(config, {"quant_library", kLoaderKeys, kModelOptKeys}, q);
  q.blocks.push_back({128, 128});
}

}  // namespace telquel::quantizers
