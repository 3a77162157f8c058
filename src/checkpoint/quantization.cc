#include "checkpoint/quantization.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/optional_file.h"

namespace telquel {
namespace {

using Inputs = Quantization::Inputs;
using Names = std::initializer_list<std::string_view>;

// The value in lower case, which must be one of `covered`.
std::string covered_text(const Config& config, std::string_view key, std::string_view fallback,
                         Names covered) {
  const std::string given = config.text(key, fallback);
  std::string value = lower_case(given);
  if (std::ranges::count(covered, value) > 0) return value;
  fail(ErrorCode::kUnsupported, "{} is {}, which is not supported; the supported ones are {}",
       config.where(key), quote(given), fmt::to_string(fmt::join(covered, ", ")));
}

void check_bits(const Config& config, std::string_view key, std::initializer_list<int64_t> covered) {
  if (!config.has(key) || std::ranges::count(covered, config.integer(key)) > 0) return;
  fail(ErrorCode::kUnsupported, "{} is {}, which is not supported; this scheme runs with {} bits",
       config.where(key), config.integer(key), fmt::to_string(fmt::join(covered, " or ")));
}

void add_group_size(const Config& config, std::string_view key, int64_t fallback, Quantization& q) {
  if (config.integer(key, fallback) != -1) q.blocks.push_back({1, config.size(key, fallback)});
}

void add_block_size(const Config& config, std::string_view key, Quantization& q) {
  const std::vector<int64_t> size = config.integers(key);
  if (size.size() != 2 || size[0] < 1 || size[1] < 1) config.reject(key, "two positive numbers");
  q.blocks.push_back({size[0], size[1]});
}

void read_fp8(const Config& config, Quantization& q) {
  covered_text(config, "fmt", "e4m3", {"e4m3", "e5m2"});
  if (config.has("weight_block_size")) add_block_size(config, "weight_block_size", q);
  const bool fixed = covered_text(config, "activation_scheme", "dynamic", {"static", "dynamic"}) == "static";
  q.fp8_inputs = fixed ? Inputs::kStatic : Inputs::kDynamic;
}

void read_awq(const Config& config, Quantization& q) {
  covered_text(config, "version", "gemm", {"gemm"});
  covered_text(config, "format", "gemm", {"gemm"});
  check_bits(config, "bits", {4});
  if (!config.flag("zero_point", true)) {
    fail(ErrorCode::kUnsupported, "{} is false, which is not supported", config.where("zero_point"));
  }
  add_group_size(config, "group_size", 128, q);
}

void read_gptq(const Config& config, Quantization& q) {
  const std::string_view key = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  q.zeros_stored_less_one = covered_text(config, key, "gptq", {"gptq", "gptq_v2"}) == "gptq";
  if (config.flag("is_marlin_format", false)) {
    fail(ErrorCode::kUnsupported, "{}: the marlin layout is not supported", config.where("is_marlin_format"));
  }
  check_bits(config, "bits", {2, 4, 8});
  add_group_size(config, "group_size", 128, q);
  q.bits = static_cast<int>(config.integer("bits", 4));
  q.symmetric = config.flag("sym", true);
  const Config by_module = config.child("dynamic");
  for (const std::string& pattern : by_module.keys()) {
    check_bits(by_module.child(pattern), "bits", {2, 4, 8});
    add_group_size(by_module.child(pattern), "group_size", -1, q);
  }
  for (Quantization::Block& block : q.blocks) block.needs_group_index = config.flag("desc_act", false);
}

void check_compressed_format(const Config& config) {
  covered_text(config, "format", "dense",
               {"dense", "float-quantized", "naive-quantized", "int-quantized", "pack-quantized",
                "mxfp8-quantized", "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mixed-precision"});
}

void read_compressed_group(const Config& group, Quantization& q) {
  check_compressed_format(group);
  const Config weights = group.child("weights");
  check_bits(weights, "num_bits", {4, 8});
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
    q.fp8_inputs = inputs.spelling("dynamic") == "true" ? Inputs::kDynamic : Inputs::kStatic;
  }
}

void read_compressed_tensors(const Config& config, Quantization& q) {
  check_compressed_format(config);
  covered_text(config.child("sparsity_config"), "format", "dense", {"dense"});
  if (!config.child("transform_config").keys().empty()) {
    fail(ErrorCode::kUnsupported, "{} is not empty; transformed weights are not supported",
         config.where("transform_config"));
  }
  const Config groups = config.child("config_groups");
  for (const std::string& name : groups.keys()) read_compressed_group(groups.child(name), q);
}

void read_modelopt(const Config& config, Quantization& q) {
  const auto read_algorithm = [&](const Config& holder) {
    const std::string algorithm = covered_text(holder, "quant_algo", "mixed_precision",
                                               {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "mxfp8",
                                                "nvfp4", "w4a16_nvfp4", "mixed_precision"});
    if (algorithm == "fp8") q.fp8_inputs = Inputs::kStatic;
    if (algorithm == "fp8_per_channel_per_token") q.fp8_inputs = Inputs::kDynamic;
  };
  read_algorithm(config);
  const Config layers = config.child("quantized_layers");
  for (const std::string& name : layers.keys()) read_algorithm(layers.child(name));
  q.blocks.push_back({128, 128});
}

}  // namespace

Quantization read_quantization(const Config& config, const Path& folder) {
  Config announced =
      config.child(config.has("compression_config") ? "compression_config" : "quantization_config");
  std::string_view implied_method;
  if (announced.keys().empty() && !folder.empty()) {
    if (is_provided(folder / "quantize_config.json")) {
      announced = Config::from_file(folder / "quantize_config.json");
      implied_method = "gptq";
    } else if (is_provided(folder / "hf_quant_config.json")) {
      announced = Config::from_file(folder / "hf_quant_config.json").child("quantization");
    }
  }
  Quantization q;
  if (announced.keys().empty()) return q;
  if (announced.has("quant_algo")) implied_method = "modelopt";

  if (implied_method.empty()) announced.text("quant_method");  // fails if it is missing
  q.method = covered_text(announced, "quant_method", implied_method,
                          {"fp8", "awq", "gptq", "compressed-tensors", "modelopt", "mxfp4"});
  if (q.method == "fp8") read_fp8(announced, q);
  if (q.method == "awq") read_awq(announced, q);
  if (q.method == "gptq") read_gptq(announced, q);
  if (q.method == "compressed-tensors") read_compressed_tensors(announced, q);
  if (q.method == "modelopt") read_modelopt(announced, q);
  if (config.is_override("zero_point_offset") && (q.method == "awq" || q.method == "gptq")) {
    const int64_t offset = config.integer("zero_point_offset");
    if (offset < -255 || offset > 255) config.reject("zero_point_offset", "between -255 and 255");
    q.zero_point_offset = static_cast<int>(offset);
  }
  return q;
}

}  // namespace telquel
