#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "checkpoint/quantizers/quantizers.h"

namespace telquel::quantizers {
namespace {

void check_compressed_format(const Config& config) {
  covered_text(config, "format", "dense",
               {"dense", "float-quantized", "naive-quantized", "int-quantized", "pack-quantized",
                "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"});
}

void read_compressed_group(const Config& group, Quantization& q) {
  const Config weights = group.child("weights");
  if (weights.has("block_structure")) {
    add_block_size(weights, "block_structure", q);
  } else {
    q.blocks.push_back({1, weights.integer("group_size", -1) > 0 ? weights.size("group_size") : 0});
  }
  q.blocks.back().needs_zeros = !weights.flag("symmetric", true);
  const std::string order = weights.spelling("actorder");
  q.blocks.back().needs_group_index = order == "group" || order == "dynamic" || order == "true";

  const Config inputs = group.child("input_activations");
  if (inputs.text("type", "") == "float" && inputs.integer("num_bits", 8) == 8) {
    const bool dynamic = inputs.spelling("dynamic") == "true";
    q.fp8_inputs = dynamic ? Quantization::Inputs::kDynamic : Quantization::Inputs::kStatic;
  }
}

}  // namespace

void check_config_groups(const Config& config, Quantization& q) {
  const Config groups = config.child("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.child(name);
    doubt_unknown(group, {"targets format weights input_activations output_activations"}, q);
    check_compressed_format(group);
    const Config weights = group.child("weights");
    doubt_if_set(weights, "dynamic sub_block_structure", q);
    doubt_unknown(
        weights,
        {"num_bits type symmetric strategy group_size block_structure actorder scale_dtype zp_dtype "
         "observer observer_kwargs dynamic sub_block_structure"},
        q);
    doubt_unless_matches(weights, "type", "int|float", q);
    check_bits(weights, "num_bits", {4, 8});
  }
}

void read_compressed_tensors(const Config& config, Quantization& q) {
  constexpr std::string_view kUnsupported = "transform_config moe_sparsity_config fp8_dtype_flavor";
  doubt_if_set(config, kUnsupported, q);
  doubt_unknown(
      config,
      {"config_groups format quantization_status sparsity_config kv_cache_scheme version provider "
       "attention_input_activations global_compression_ratio run_compressed use_optimized_inference",
       kUnsupported, kLoaderKeys},
      q);
  check_compressed_format(config);
  covered_text(config.child("sparsity_config"), "format", "dense", {"dense"});
  check_config_groups(config, q);

  const std::string status =
      covered_text(config, "quantization_status", "initialized",
                   {"initialized", "calibration", "frozen", "compressed", "decompressed"});
  q.decompressed = status == "decompressed";
  const Config groups = config.child("config_groups");
  for (const std::string& name : groups.keys()) {
    read_compressed_group(groups.child(name), q);
    if (!groups.child(name).has("weights") || status.ends_with("compressed")) continue;
    // Older releases of compressed-tensors wrote the status "frozen" for compressed checkpoints too. So this
    // is a problem only if the tensors turn out to be unquantised.
    q.doubt_if_unquantised = fmt::format(
        "{} is {}: the weights are stored unrounded, to be rounded at each use, which is not supported; save "
        "the model with save_compressed=True",
        config.where("quantization_status"), quote(status));
  }
}

}  // namespace telquel::quantizers
