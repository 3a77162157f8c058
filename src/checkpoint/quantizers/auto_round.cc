// Intel's auto-round packs weights in the format of GPTQ, AWQ or compressed-tensors. It either writes that
// format's quant_method, or writes "auto-round" there and names the format in packing_format.

#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {

// auto-round's keys are of three kinds: the weights' scheme, which check_auto_round_scheme reads; the
// quantisation of activations and the KV cache, which is ignored; and the settings of its tuning.
const std::string_view kAutoRoundKeys =
    "bits group_size sym data_type super_bits super_group_size rotation_config spinquant_config extra_config "
    "act_bits act_data_type act_dynamic act_group_size act_sym static_attention_dtype static_kv_dtype "
    "static_attention_granularity static_kv_granularity "
    "amp autoround_version batch_size block_name_to_quantize dataset enable_minmax_tuning "
    "enable_norm_bias_tuning enable_quanted_input gradient_accumulate_steps iters low_gpu_mem_usage lr "
    "minmax_lr n_samples nsamples provider quant_block_list scale_dtype seqlen to_quant_block_names train_bs "
    "use_quant_input model_free";

namespace {

void check_module_scheme(const Config& scheme, Quantization& q) {
  doubt_if_set(scheme, "rotation_config spinquant_config super_bits super_group_size", q);
  doubt_unless_matches(scheme, "data_type",
                       "int|int#|int_sym|int_asym|float|float#|bfloat16|bf16|fp|fp8|fp16|fp8_sym|fp8_e5m2|"
                       "mx_fp|mx_fp4|mx_fp8|mx_fp_rceil|nv_fp|nv_fp4",
                       q);
}

// group_size is a number of inputs, -1 for a scale per row, 0 for one per tensor, or a block's [rows, cols].
void add_groups(const Config& scheme, Quantization& q) {
  const std::vector<int64_t> size = scheme.integers("group_size");
  if (size.size() > 1) return add_block_size(scheme, "group_size", q);
  if (!size.empty()) q.blocks.push_back({1, size[0] > 0 ? scheme.size("group_size") : 0});
}

}  // namespace

void check_auto_round_scheme(const Config& config, Quantization& q) {
  check_module_scheme(config, q);
  const Config by_module = config.child("extra_config");
  for (const std::string& module : by_module.keys()) {
    const Config own = by_module.child(module);
    doubt_unknown(own, {kAutoRoundKeys}, q);
    check_module_scheme(own, q);
    check_bits(own, "bits", {2, 4, 8, 16, 32});
    add_groups(own, q);
  }
}

void read_auto_round(const Config& config, Quantization& q) {
  doubt_unknown(
      config,
      {"packing_format backend fmt activation_scheme weight_block_size modules_in_block_to_quantize",
       kLoaderKeys, kAutoRoundKeys},
      q);
  check_auto_round_scheme(config, q);
  check_bits(config, "bits", {2, 4, 8});
  q.bits = static_cast<int>(config.integer("bits", 4));
  add_groups(config, q);
  if (config.has("activation_scheme")) {
    const bool fixed = config.text("activation_scheme") == "static";
    q.fp8_inputs = fixed ? Quantization::Inputs::kStatic : Quantization::Inputs::kDynamic;
  }

  const std::string packing = covered_text(
      config, "packing_format", "auto_round:auto_gptq",
      {"auto_round", "auto_round:auto_gptq", "auto_round:gptq", "auto_round:gptqmodel", "auto_round:auto_awq",
       "auto_round:awq", "auto_round:llm_compressor", "auto_round:fp8", "auto_round:fp8_static"});
  // The method matters only for modules that have a qweight. Other modules are recognised by their tensors.
  q.method = packing.ends_with("awq") ? "awq" : "gptq";
  if (q.method == "awq") check_bits(config, "bits", {4});
  q.zeros_stored_less_one = packing.ends_with("gptq");
  q.zeros_key = "packing_format";
}

}  // namespace telquel::quantizers
