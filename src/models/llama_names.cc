#include "models/llama_names.h"

#include <array>
#include <utility>

namespace telquel {
namespace {

using Rename = std::pair<std::string_view, std::string_view>;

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
