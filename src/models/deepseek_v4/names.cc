#include "models/deepseek_v4/names.h"

#include <array>
#include <span>
#include <utility>

namespace telquel::deepseek {
namespace {

using Rename = std::pair<std::string_view, std::string_view>;

constexpr auto kOutsideLayers = std::to_array<Rename>({
    {"embed.", "embed_tokens."},
    {"hc_head_", "hc_head.hc_"},
});

// Prefixes to replace within a layer. Every entry that matches is applied, in this order.
constexpr auto kWithinLayers = std::to_array<Rename>({
    {"hc_attn_", "attn_hc."},
    {"hc_ffn_", "ffn_hc."},
    {"attn_norm.", "input_layernorm."},
    {"ffn_norm.", "post_attention_layernorm."},
    {"ffn.", "mlp."},
    {"mlp.gate.bias", "mlp.gate.e_score_correction_bias"},
    {"attn.", "self_attn."},
    {"self_attn.wq_a.", "self_attn.q_a_proj."},
    {"self_attn.q_norm.", "self_attn.q_a_norm."},
    {"self_attn.wq_b.", "self_attn.q_b_proj."},
    {"self_attn.wkv.", "self_attn.kv_proj."},
    {"self_attn.norm.", "self_attn.kv_norm."},
    {"self_attn.wo_a.", "self_attn.o_a_proj."},
    {"self_attn.wo_b.", "self_attn.o_b_proj."},
    {"self_attn.attn_sink", "self_attn.sinks"},
    {"self_attn.indexer.compressor.", "self_attn.compressor.indexer."},
    {"self_attn.indexer.", "self_attn.compressor.indexer."},
});

// Substrings to replace in the names of the experts' and compressors' tensors. Only the first match applies.
constexpr auto kParts = std::to_array<Rename>({
    {".w1.", ".gate_proj."},
    {".w3.", ".up_proj."},
    {".w2.", ".down_proj."},
    {".wkv.", ".kv_proj."},
    {".wgate.", ".gate_proj."},
    {".ape", ".position_bias"},
    {".norm.", ".kv_norm."},
    {".wq_b.", ".q_b_proj."},
    {".indexer.weights_proj.", ".indexer.scorer.weights_proj."},
});

std::string replace_prefixes(std::string_view name, std::span<const Rename> renames) {
  std::string renamed(name);
  for (const auto& [from, to] : renames) {
    if (renamed.starts_with(from)) renamed.replace(0, from.size(), to);
  }
  return renamed;
}

}  // namespace

std::string tensor_name(std::string_view name) {
  if (name.starts_with("model.")) name.remove_prefix(6);
  if (name.starts_with("mtp.")) return "";
  if (name.starts_with("lm_head.")) return std::string(name);
  if (name.starts_with("head.")) return "lm_" + std::string(name);
  if (!name.starts_with("layers.")) return "model." + replace_prefixes(name, kOutsideLayers);

  const size_t within = name.find('.', 7) + 1;
  std::string renamed = replace_prefixes(name.substr(within), kWithinLayers);
  for (const auto& [from, to] : kParts) {
    if (const size_t at = renamed.find(from); at != std::string::npos) {
      renamed.replace(at, from.size(), to);
      break;
    }
  }
  return "model." + std::string(name.substr(0, within)) + renamed;
}

}  // namespace telquel::deepseek
