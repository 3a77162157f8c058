#pragma once

#include "support/checkpoints.h"

namespace telquel::testing {

// A random Qwen3.8-Flash-Next in BF16, with its draft head: block-sparse attention, and then the delta rule
// with an n-gram table. Token 7 ends n-grams.
inline void write_tiny_qwen4(const TempFolder& folder) {
  constexpr int64_t kWidth = 12;
  constexpr int64_t kStreams = 2 * kWidth;
  std::mt19937 random(5);
  std::vector<Stored> tensors;
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors.push_back(random_bf16(random, name + ".weight", shape));
  };
  const auto add_reader = [&](const std::string& module, bool writes) {
    add(module + ".hc_norm", {kStreams});
    add(module + ".input_mix_weight_down", {5, kStreams});
    add(module + ".input_mix_weight_up", {kStreams, 5});
    if (writes) add(module + ".block_inject_weight", {2, kStreams});
  };
  for (const char* matrix : {"model.embed_tokens", "lm_head"}) add(matrix, {kTinyVocabulary, kWidth});
  for (const char* mixer : {"model.hyper_connection_mixer", "mtp.hyper_connection_mixer"})
    add_reader(mixer, false);
  for (const char* matrix : {"mtp.fc_embedding", "mtp.fc_hidden"}) add(matrix, {kWidth, kWidth});
  add("mtp.pre_fc_norm_embedding", {kWidth});
  add("mtp.pre_fc_norm_hidden", {kStreams});
  for (const std::string layer : {"model.layers.0.", "model.layers.1.", "mtp.layers.0."}) {
    for (const char* module : {"attn_hyper_connection", "mlp_hyper_connection"})
      add_reader(layer + module, true);
    add(layer + "mlp.gate", {2, kWidth});
    add(layer + "mlp.shared_expert_gate", {1, kWidth});
    for (const char* expert : {"experts.0", "experts.1", "shared_expert"}) {
      for (const char* matrix : {"gate", "up", "down"})
        add(fmt::format("{}mlp.{}.{}_proj", layer, expert, matrix), {kWidth, kWidth});
    }
  }
  for (const std::string attention : {"model.layers.0.self_attn.", "mtp.layers.0.self_attn."}) {
    add(attention + "q_proj", {64, kWidth});
    for (const char* matrix : {"k_proj", "v_proj"}) add(attention + matrix, {16, kWidth});
    add(attention + "o_proj", {kWidth, 32});
    add(attention + "indexer.index_qk_proj", {24, kWidth});
    for (const char* norm : {"q_norm", "k_norm", "indexer.q_layernorm", "indexer.k_layernorm"})
      add(attention + norm, {8});
  }

  const std::string delta = "model.layers.1.linear_attn.";
  add(delta + "in_proj_qkv", {36, kWidth});
  add(delta + "in_proj_z", {20, kWidth});
  for (const char* matrix : {"in_proj_a", "in_proj_b"}) add(delta + matrix, {2, kWidth});
  add(delta + "out_proj", {kWidth, 20});
  add(delta + "norm", {10});
  add(delta + "conv1d", {36, 4});
  tensors.push_back({delta + "A_log", "F32", {2}, bytes_of<float>({-1, -7})});
  tensors.push_back(random_bf16(random, delta + "dt_bias", {2}));

  const std::string ple = "model.layers.1.ple.";
  add(ple + "key_proj", {kStreams, kWidth});
  add(ple + "value_proj", {kWidth, kWidth});
  for (const char* norm : {"norm_key", "norm_query", "norm_conv"}) add(ple + norm, {kStreams});
  add(ple + "conv1d", {kStreams, 4});
  const std::string table = ple + "ple_embedding.";
  for (const char* shard : {"ngram_embedding.shard_0", "ngram_embedding.shard_1"})
    add(table + shard, {64, 6});
  tensors.push_back(
      {table + "layer_multipliers", "I64", {3}, bytes_of<int64_t>({1'000'003, 777'777, 5'551'233})});
  tensors.push_back({table + "ngram_heads_vocab_sizes", "I64", {2}, bytes_of<int64_t>({59, 61})});
  tensors.push_back({table + "ngram_heads_offsets", "I64", {2}, bytes_of<int64_t>({0, 59})});

  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json", R"({"model_type": "qwen4_exp_text", "vocab_size": 61, "hidden_size": 12,
      "num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"], "num_attention_heads": 4,
      "num_key_value_heads": 2, "head_dim": 8, "partial_rotary_factor": 0.5, "linear_num_key_heads": 1,
      "linear_num_value_heads": 2, "linear_key_head_dim": 8, "linear_value_head_dim": 10, "hc_count": 2,
      "hc_lowrank": 5, "output_gate_type": "sigmoid", "num_experts": 2, "num_experts_per_tok": 1,
      "moe_intermediate_size": 12, "shared_expert_intermediate_size": 12, "indexer_n_heads": 2,
      "indexer_kv_heads": 1, "indexer_head_dim": 8, "indexer_budget": 24, "indexer_compress_ratio": 4,
      "ple_layer_ids": [2], "heads_per_ngram": 1, "ngram_vocab_size_base": 59, "eos_token_id": 7,
      "mtp_num_hidden_layers": 1, "max_position_embeddings": 1200})");
}

}  // namespace telquel::testing
