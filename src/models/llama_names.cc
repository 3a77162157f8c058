#include "models/llama_names.h"

#include <algorithm>
#include <array>
#include <utility>

namespace telquel {
namespace {

using Rename = std::pair<std::string_view, std::string_view>;

constexpr auto kVisionModules =
    std::to_array<std::string_view>({"vision_tower.", "multi_modal_projector.", "vision_encoder.",
                                     "vision_language_adapter.", "patch_merger.", "pre_mm_projector_norm."});

// What the config implies anyway, and the scales of an FP8 cache, which is never used.
constexpr auto kUnusedEndings = std::to_array<std::string_view>(
    {"rotary_emb.inv_freq", ".q_scale", ".k_scale", ".v_scale", ".kv_scale", "_fake_quantizer.qscale_act"});

constexpr auto kPrefixes = std::to_array<Rename>({
    {"language_model.model.", "model."},
    {"language_model.lm_head.", "lm_head."},
    {"model.language_model.", "model."},
    {"embed_tokens.", "model.embed_tokens."},
    {"layers.", "model.layers."},
    {"norm.", "model.norm."},
    {"tok_embeddings.", "model.embed_tokens."},
    {"output.", "lm_head."},
});

constexpr auto kMistralModules = std::to_array<Rename>({
    {".attention_norm.", ".input_layernorm."},
    {".ffn_norm.", ".post_attention_layernorm."},
    {".attention.wq.", ".self_attn.q_proj."},
    {".attention.wk.", ".self_attn.k_proj."},
    {".attention.wv.", ".self_attn.v_proj."},
    {".attention.wo.", ".self_attn.o_proj."},
    {".feed_forward.w1.", ".mlp.gate_proj."},
    {".feed_forward.w3.", ".mlp.up_proj."},
    {".feed_forward.w2.", ".mlp.down_proj."},
});

}  // namespace

std::string llama_tensor_name(std::string_view name) {
  const std::string_view module = name.starts_with("model.") ? name.substr(6) : name;
  if (std::ranges::any_of(kVisionModules, [&](auto prefix) { return module.starts_with(prefix); }) ||
      std::ranges::any_of(kUnusedEndings, [&](auto ending) { return name.ends_with(ending); })) {
    return "";
  }
  std::string renamed(name);
  for (const auto& [from, to] : kPrefixes) {
    if (name.starts_with(from)) renamed.replace(0, from.size(), to);
  }
  for (const auto& [from, to] : kMistralModules) {
    if (const size_t at = renamed.find(from); at != std::string::npos) renamed.replace(at, from.size(), to);
  }
  return renamed;
}

}  // namespace telquel
