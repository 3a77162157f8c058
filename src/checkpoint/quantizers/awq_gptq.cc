// Reads the configs that AutoAWQ, AutoGPTQ and GPTQModel write, and transformers' versions of them.

#include <fmt/format.h>

#include "base/error.h"
#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {
namespace {

// Calibration settings. They affect how the codes were chosen, but not how they are dequantised.
constexpr std::string_view kCalibrationKeys =
    "act_group_aware hyb_act batch_size block_name_to_quantize cache_block_outputs damp_auto_increment "
    "damp_percent "
    "dataset lm_head meta model_file_base_name model_name_or_path model_seqlen "
    "module_name_preceding_first_block modules_in_block_to_quantize mse pad_token_id static_groups "
    "tokenizer true_sequential gptaq foem hessian fallback mock_quantization preprocessors smoother smooth "
    "pack_impl offload_to_disk offload_to_disk_path device scale_search_chunked_activations";

// These keys only select kernels in other libraries, such as ExLlama, and do not affect the weights.
constexpr std::string_view kKernelKeys =
    "disable_exllama do_fuse exllama_config fuse_max_seq_len max_input_length modules_to_fuse use_cuda_fp16 "
    "use_exllama";

// With these keys, GPTQModel rotates the input of some matrices at run time, or adds a low-rank correction to
// their output. telquel implements neither.
constexpr std::string_view kRunTimeKeys = "rotation adapter";

// Returns `key`, or its `older` name if the config has only that one.
std::string_view spelt(const Config& config, std::string_view key, std::string_view older) {
  return config.has(key) || !config.has(older) ? key : older;
}

void check_layout(const Config& config, Quantization& q) {
  doubt_if_set(config, kRunTimeKeys, q);
  constexpr std::string_view kLayoutKeys =
      "bits w_bit wbits group_size q_group_size sym zero_point desc_act format checkpoint_format "
      "version is_marlin_format method backend pack_dtype dynamic";
  doubt_unknown(config,
                {kLayoutKeys, kRunTimeKeys, kLoaderKeys, kCalibrationKeys, kKernelKeys, kAutoRoundKeys}, q);
  check_auto_round_scheme(config, q);
  doubt_unless_matches(config, "method", "gptq|awq|autoround|auto-round|auto_round", q);
  doubt_unless_matches(config, "pack_dtype", "int32|torch.int32", q);
  if (config.flag("is_marlin_format", false))
    fail(ErrorCode::kUnsupported, "{}: the marlin layout is not supported", config.where("is_marlin_format"));
  // Any other value of `backend` only chooses a kernel, but llm-awq also packs the weights differently.
  if (config.spelling("backend") == "llm-awq") q.doubts.push_back(config.not_implemented("backend"));
}

// Reads the key `dynamic`, which maps patterns of module names to per-module overrides of the settings.
void read_by_module(const Config& config, std::initializer_list<int64_t> bits, Quantization& q) {
  const Config by_module = config.child("dynamic");
  for (const std::string& pattern : by_module.keys()) {
    const Config own = by_module.child(pattern);
    doubt_if_set(own, kRunTimeKeys, q);
    doubt_unknown(own, {"bits group_size sym desc_act", kRunTimeKeys, kCalibrationKeys, kAutoRoundKeys}, q);
    check_auto_round_scheme(own, q);
    check_bits(own, "bits", bits);
    add_group_size(own, "group_size", -1, q);
  }
}

}  // namespace

void read_awq(const Config& config, Quantization& q) {
  check_layout(config, q);
  for (const char* key : {"version", "format", "checkpoint_format"})
    covered_text(config, key, "gemm", {"gemm"});
  for (const char* key : {"bits", "w_bit", "wbits"}) check_bits(config, key, {4});
  // The key zero_point is ignored. A symmetric export sets it to false, but still stores the zero points that
  // dequantising needs.
  add_group_size(config, spelt(config, "group_size", "q_group_size"), 128, q);
  read_by_module(config, {4}, q);
}

void read_gptq(const Config& config, Quantization& q) {
  check_layout(config, q);
  // If `format` and `checkpoint_format` disagree, transformers follows checkpoint_format.
  const std::string format = covered_text(config, "format", "gptq", {"gptq", "gptq_v2"});
  q.zeros_stored_less_one = covered_text(config, "checkpoint_format", format, {"gptq", "gptq_v2"}) == "gptq";
  q.zeros_key = "checkpoint_format";
  const std::string_view bits = spelt(config, "bits", config.has("wbits") ? "wbits" : "w_bit");
  check_bits(config, bits, {2, 4, 8});
  q.bits = static_cast<int>(config.integer(bits, 4));
  add_group_size(config, spelt(config, "group_size", "q_group_size"), 128, q);
  read_by_module(config, {2, 4, 8}, q);
  for (Quantization::Block& block : q.blocks) block.needs_group_index = config.flag("desc_act", false);
}

}  // namespace telquel::quantizers
