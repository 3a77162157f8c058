// Reads the configs of transformers' own schemes: fine-grained FP8, and MXFP4.

#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {

void read_fp8(const Config& config, Quantization& q) {
  // GPTQModel's FP8 format has the same quant_method and tensor names, but divides by the scales instead of
  // multiplying. It is not supported, and these two keys identify it.
  doubt_if_set(config, "weight_scale_semantics weight_scale_method", q);
  doubt_unknown(config,
                {"fmt weight_block_size activation_scheme scale_fmt expert_dtype kv_cache_scheme "
                 "weight_per_tensor act_per_tensor is_checkpoint_fp8_serialized weight_scale_semantics "
                 "weight_scale_method",
                 kLoaderKeys, kModelOptKeys, kAutoRoundKeys},
                q);
  check_modelopt_layers(config, q);
  check_auto_round_scheme(config, q);
  covered_text(config, "fmt", "e4m3", {"e4m3", "e5m2"});
  doubt_unless_matches(config, "scale_fmt", "float|ue8m0", q);
  if (config.has("weight_block_size")) add_block_size(config, "weight_block_size", q);
  const bool fixed = covered_text(config, "activation_scheme", "dynamic", {"static", "dynamic"}) == "static";
  q.fp8_inputs = fixed ? Quantization::Inputs::kStatic : Quantization::Inputs::kDynamic;
}

void read_mxfp4(const Config& config, Quantization& q) { doubt_unknown(config, {kLoaderKeys}, q); }

}  // namespace telquel::quantizers
