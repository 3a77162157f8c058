#pragma once

#include "support/checkpoints.h"

namespace telquel::testing {

// A random DeepSeek V4 in BF16, under DeepSeek's names, with one layer of each kind of attention.
inline void write_tiny_deepseek(const TempFolder& folder) {
  constexpr int64_t kWidth = 20;
  constexpr int64_t kHead = 12;
  std::mt19937 random(3);
  std::vector<Stored> tensors;
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors.push_back(random_bf16(random, name, shape));
  };
  const auto add_mixer = [&](const std::string& prefix, int64_t count, int64_t scales) {
    add(prefix + "fn", {count, 4 * kWidth});
    add(prefix + "base", {count});
    add(prefix + "scale", {scales});
  };
  const auto add_compressor = [&](const std::string& prefix, int64_t ratio, int64_t dim) {
    const int64_t wide = ratio == 4 ? 2 * dim : dim;
    for (const char* matrix : {"wkv.weight", "wgate.weight"}) add(prefix + matrix, {wide, kWidth});
    add(prefix + "ape", {ratio, wide});
    add(prefix + "norm.weight", {dim});
  };
  const auto add_expert = [&](const std::string& prefix) {
    for (const char* matrix : {"w1.weight", "w3.weight"}) add(prefix + matrix, {18, kWidth});
    add(prefix + "w2.weight", {kWidth, 18});
  };

  for (const char* name : {"embed.weight", "head.weight"}) add(name, {kTinyVocabulary, kWidth});
  add("norm.weight", {kWidth});
  add_mixer("hc_head_", 4, 1);
  for (const std::string layer : {"layers.0.", "layers.1.", "layers.2."}) {
    for (const char* part : {"attn", "ffn"}) {
      add_mixer(fmt::format("{}hc_{}_", layer, part), 24, 3);
      add(fmt::format("{}{}_norm.weight", layer, part), {kWidth});
    }
    add(layer + "attn.wq_a.weight", {10, kWidth});
    add(layer + "attn.q_norm.weight", {10});
    add(layer + "attn.wq_b.weight", {4 * kHead, 10});
    add(layer + "attn.wkv.weight", {kHead, kWidth});
    add(layer + "attn.kv_norm.weight", {kHead});
    add(layer + "attn.attn_sink", {4});
    add(layer + "attn.wo_a.weight", {14, 2 * kHead});
    add(layer + "attn.wo_b.weight", {kWidth, 14});
    add(layer + "ffn.gate.weight", {5, kWidth});
    add(layer + "ffn.gate.bias", {5});
    add_expert(layer + "ffn.shared_experts.");
    for (int e = 0; e < 5; ++e) add_expert(fmt::format("{}ffn.experts.{}.", layer, e));
  }
  add_compressor("layers.0.attn.compressor.", 4, kHead);
  add_compressor("layers.0.attn.indexer.compressor.", 4, 8);
  add("layers.0.attn.indexer.wq_b.weight", {24, 10});
  add("layers.0.attn.indexer.weights_proj.weight", {3, kWidth});
  add_compressor("layers.1.attn.compressor.", 128, kHead);

  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json", R"({"model_type": "deepseek_v4", "vocab_size": 61, "hidden_size": 20,
      "num_hidden_layers": 3, "compress_ratios": [4, 128, 0], "num_hash_layers": 0, "num_attention_heads": 4,
      "head_dim": 12, "qk_rope_head_dim": 4, "q_lora_rank": 10, "o_groups": 2, "o_lora_rank": 7,
      "sliding_window": 16, "index_n_heads": 3, "index_head_dim": 8, "index_topk": 6, "n_routed_experts": 5,
      "num_experts_per_tok": 2, "moe_intermediate_size": 18, "swiglu_limit": 1.5,
      "max_position_embeddings": 1200})");
}

}  // namespace telquel::testing
