#pragma once

#include "support/checkpoints.h"

namespace telquel::testing {

// A random Qwen3.5 in BF16, with its draft head: attention between two layers of the delta rule. The state
// decays slowly, so that a fault in it still shows a hundred tokens later.
inline void write_tiny_qwen3_5(const TempFolder& folder) {
  constexpr int64_t kWidth = 24;
  std::mt19937 random(3);
  std::vector<Stored> tensors;
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors.push_back(random_bf16(random, name + ".weight", shape));
  };
  add("model.embed_tokens", {kTinyVocabulary, kWidth});
  add("lm_head", {kTinyVocabulary, kWidth});
  add("mtp.fc", {kWidth, 2 * kWidth});
  for (const char* norm : {"model.norm", "mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden"})
    add(norm, {kWidth});
  for (const std::string layer : {"model.layers.0.", "model.layers.1.", "model.layers.2.", "mtp.layers.0."}) {
    for (const char* norm : {"input_layernorm", "post_attention_layernorm"}) add(layer + norm, {kWidth});
    for (const char* matrix : {"mlp.gate_proj", "mlp.up_proj"}) add(layer + matrix, {40, kWidth});
    add(layer + "mlp.down_proj", {kWidth, 40});
  }
  for (const std::string delta : {"model.layers.0.linear_attn.", "model.layers.2.linear_attn."}) {
    add(delta + "in_proj_qkv", {72, kWidth});
    add(delta + "in_proj_z", {40, kWidth});
    for (const char* matrix : {"in_proj_a", "in_proj_b"}) add(delta + matrix, {4, kWidth});
    add(delta + "out_proj", {kWidth, 40});
    add(delta + "norm", {10});
    add(delta + "conv1d", {72, 4});
    tensors.back().shape = {72, 1, 4};
    tensors.push_back({delta + "A_log", "F32", {4}, bytes_of<float>({-1, -3, -5, -7})});
    tensors.push_back(random_bf16(random, delta + "dt_bias", {4}));
  }
  for (const std::string attention : {"model.layers.1.self_attn.", "mtp.layers.0.self_attn."}) {
    add(attention + "q_proj", {64, kWidth});
    for (const char* matrix : {"k_proj", "v_proj"}) add(attention + matrix, {16, kWidth});
    add(attention + "o_proj", {kWidth, 32});
    for (const char* norm : {"q_norm", "k_norm"}) add(attention + norm, {8});
  }

  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json", R"({"model_type": "qwen3_5_text", "vocab_size": 61, "hidden_size": 24,
      "intermediate_size": 40, "num_hidden_layers": 3, "full_attention_interval": 2, "num_attention_heads": 4,
      "num_key_value_heads": 2, "head_dim": 8, "partial_rotary_factor": 0.5, "linear_num_key_heads": 2,
      "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 10,
      "mtp_num_hidden_layers": 1, "max_position_embeddings": 1200})");
}

}  // namespace telquel::testing
