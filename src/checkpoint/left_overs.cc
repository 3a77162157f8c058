#include "checkpoint/left_overs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/parse.h"

namespace telquel {
namespace {

// Modules that play no part in predicting the next token of a text: vision and audio encoders, draft heads,
// and heads that are used only in training.
constexpr std::string_view kUnusedModules =
    "vision_tower vision_model vision_encoder visual audio_tower multi_modal_projector mm_projector "
    "vision_language_adapter patch_merger pre_mm_projector_norm "
    "mtp medusa_head v_head multiple_choice_head";

// The last parts of the names of harmless tensors: buffers that can be recomputed from the config, and scales
// for quantising activations and the KV cache, which these checkpoints can run without.
constexpr std::string_view kUnusedBuffers =
    "inv_freq original_inv_freq cos_cached sin_cached position_ids _extra_state "
    "input_scale input_zero_point input_global_scale activation_scale output_scale output_zero_point "
    "qscale_act "
    "q_scale k_scale v_scale kv_scale prob_scale k_bias v_bias q_zero_point k_zero_point v_zero_point";

bool lists_word(std::string_view words, std::string_view word) {
  return std::ranges::count(split(words, " "), word) > 0;
}

// A tensor's layer index, which is the first number among the parts of its name.
std::optional<int64_t> layer_of(std::span<const std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (const std::optional<int64_t> number = parse_number<int64_t>(part)) return number;
  }
  return std::nullopt;
}

bool is_harmless(std::string_view name, const Config& config, std::optional<int64_t> kept_layers) {
  const std::vector<std::string_view> parts = split(name, ".");
  if (parts.empty()) return false;
  if (lists_word(kUnusedBuffers, parts.back())) return true;
  if (lists_word(kUnusedModules, parts[parts[0] == "model" && parts.size() > 1 ? 1 : 0])) return true;
  const std::optional<int64_t> layer = layer_of(parts);
  if (!layer) return false;
  if (kept_layers && *layer >= *kept_layers) return true;
  // Some checkpoints store their multi-token prediction (MTP) layers after the model's last layer.
  const int64_t past_last = *layer - config.integer("num_hidden_layers", INT32_MAX);
  return past_last >= 0 && past_last < config.integer("num_nextn_predict_layers", 0);
}

std::string_view way_out(const Checkpoint& checkpoint, std::string_view name) {
  if (checkpoint.is_gguf())
    return "this variant of the architecture is not supported; `telquel inspect` lists every tensor";
  if (name.find(".adapter_") != std::string_view::npos || name.ends_with("of the adapter")) {
    return "a LoRA adapter is applied only to the projections of attention and dense MLPs, so merge it with "
           "peft's merge_and_unload(), or add --set adapter=false to run the weights without it";
  }
  if (name.find("lora_") != std::string_view::npos)
    return "merge this LoRA adapter into the weights with peft's merge_and_unload()";
  return "check that config.json is this model's own, with its model_type, num_hidden_layers and "
         "quantization_config; `telquel inspect` lists every tensor";
}

}  // namespace

void refuse_other_formats(const Checkpoint& checkpoint) {
  for (const auto& [name, entry] : checkpoint.entries()) {
    const auto refuse = [&, &stored = entry.tensor.name](std::string_view format, std::string_view advice) {
      fail(ErrorCode::kUnsupported, "{}: tensor {} marks {}, which is not supported; {}",
           checkpoint.path().string(), quote(stored), format, advice);
    };
    if (name.ends_with(".SCB") || name.find(".quant_state.bitsandbytes") != std::string::npos)
      refuse("a bitsandbytes checkpoint", kUseAnotherFormat);
    if (name.ends_with(".weight") && entry.tensor.dtype == DType::kU32)
      refuse("an MLX checkpoint", kUseAnotherFormat);
    if (name.ends_with(".base_layer.weight"))
      refuse("an unmerged LoRA model", "merge it with peft's merge_and_unload(), and save it again");
  }
}

void account_for_left_overs(Checkpoint& checkpoint, std::optional<int64_t> kept_layers) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> named;
  std::string_view first;
  int64_t count = 0;
  for (const auto& [name, entry] : checkpoint.entries()) {
    if (entry.use != Checkpoint::Use::kUnexpected) continue;
    if (is_harmless(name, checkpoint.config(), kept_layers)) {
      checkpoint.skip(name);
      continue;
    }
    if (count++ == 0) first = name;
    if (named.size() < kMostNamed) named.push_back(quote(entry.tensor.name));
  }
  if (count == 0) return;
  checkpoint.doubt(fmt::format("{}: {} unexpected {} not used: {}{}; {}", checkpoint.path().string(), count,
                               count == 1 ? "tensor is" : "tensors are", fmt::join(named, ", "),
                               count > std::ssize(named) ? ", ..." : "", way_out(checkpoint, first)));
}

}  // namespace telquel
