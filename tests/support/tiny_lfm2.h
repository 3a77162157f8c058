#pragma once

#include "support/checkpoints.h"

namespace telquel::testing {

// A random LFM2 in BF16: attention between two short convolutions.
inline void write_tiny_lfm2(const TempFolder& folder) {
  constexpr int64_t kWidth = 24;
  std::mt19937 random(5);
  std::vector<Stored> tensors;
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors.push_back(random_bf16(random, name + ".weight", shape));
  };
  add("model.embed_tokens", {kTinyVocabulary, kWidth});
  add("model.embedding_norm", {kWidth});
  for (const std::string layer : {"model.layers.0.", "model.layers.1.", "model.layers.2."}) {
    for (const char* norm : {"operator_norm", "ffn_norm"}) add(layer + norm, {kWidth});
    for (const char* matrix : {"feed_forward.w1", "feed_forward.w3"}) add(layer + matrix, {40, kWidth});
    add(layer + "feed_forward.w2", {kWidth, 40});
  }
  for (const std::string conv : {"model.layers.0.conv.", "model.layers.2.conv."}) {
    add(conv + "in_proj", {3 * kWidth, kWidth});
    add(conv + "out_proj", {kWidth, kWidth});
    add(conv + "conv", {kWidth, 3});
    tensors.back().shape = {kWidth, 1, 3};
  }
  const std::string attention = "model.layers.1.self_attn.";
  for (const char* matrix : {"q_proj", "out_proj"}) add(attention + matrix, {kWidth, kWidth});
  for (const char* matrix : {"k_proj", "v_proj"}) add(attention + matrix, {12, kWidth});
  for (const char* norm : {"q_layernorm", "k_layernorm"}) add(attention + norm, {6});

  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json", R"({"model_type": "lfm2", "vocab_size": 61, "hidden_size": 24,
      "intermediate_size": 40, "block_auto_adjust_ff_dim": false, "num_hidden_layers": 3, "conv_L_cache": 3,
      "layer_types": ["conv", "full_attention", "conv"], "num_attention_heads": 4, "num_key_value_heads": 2,
      "max_position_embeddings": 1200})");
}

}  // namespace telquel::testing
