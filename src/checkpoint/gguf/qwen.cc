#include "checkpoint/gguf/qwen.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/gguf/common_keys.h"

namespace telquel::gguf {
namespace {

// ssm_a is -exp(A_log), which may have been rounded to zero.
float restore_a_log(float stored) {
  return stored <= 0 ? std::log(std::max(-stored, std::numeric_limits<float>::min())) : NAN;
}

// GGUF has one table of n-gram embeddings, outside the layers, and keeps its hash constants in the metadata.
void read_ngram_table(Translation& t) {
  const std::vector<int64_t> layers = t.metadata().integers(t.read("ple.layers"));
  if (layers.empty()) return;
  if (layers.size() > 1) t.metadata().reject(t.read("ple.layers"), "one layer");
  t.set("ple_layer_ids", layers[0] + 1, "ple.layers");
  t.copy({{"ple.ngram_size", "ngram_size"},
          {"ple.heads_per_ngram", "heads_per_ngram"},
          {"ple.conv_kernel", "ple_conv_kernel_size"},
          {"ple.eos_token_id", "eos_token_id"}});
  t.ignore({"ple.image_token_id"});
  const std::vector<int64_t> sizes = t.metadata().integers(t.read("ple.head_vocab_sizes"));
  t.set("ple_embed_dim", std::ssize(sizes) * t.size("embedding_length_per_layer_input"),
        "embedding_length_per_layer_input");
  if (!sizes.empty()) t.set("ngram_vocab_size_base", sizes[0], "ple.head_vocab_sizes");
  // The file does not say to what multiple the table was padded, but its own length is one that fits.
  if (const Tensor* table = t.find("per_layer_token_embd.weight"); table != nullptr && !table->shape.empty())
    t.set("make_ngram_vocab_size_divisible_by", table->shape[0]);

  const std::string module = fmt::format("blk.{}.ple.ple_embedding.", layers[0]);
  t.add_integers("ple.layer_multipliers", module + "layer_multipliers");
  t.add_integers("ple.head_vocab_sizes", module + "ngram_heads_vocab_sizes");
  t.add_integers("ple.head_offsets", module + "ngram_heads_offsets");
  t.move_into_layer("per_layer_token_embd", layers[0]);
  t.name_within_layers({
      {"per_layer_token_embd", "ple.ple_embedding.ngram_embedding"},
      {"ple_key", "ple.key_proj"},
      {"ple_value", "ple.value_proj"},
      {"ple_norm_key", "ple.norm_key"},
      {"ple_norm_query", "ple.norm_query"},
      {"ple_norm_conv", "ple.norm_conv"},
      {"ple_conv1d", "ple.conv1d"},
  });
}

}  // namespace

// GGUF names the sizes and tensors of the gated delta rule after Mamba's.
void qwen3_5(Translation& t) {
  read_attention(t, read_decoder(t), "linear_attention");
  t.conversion.norms_include_one = true;
  // Only Qwen3-Next joins b and a by key head, and its value heads keep their order.
  const bool is_next = t.architecture() == "qwen3next" || t.has_in_any_layer("ssm_ba.weight");
  if (is_next) t.set("model_type", "qwen3_next");  // Ollama's converter calls it qwen35moe.
  t.conversion.tiled_value_heads = t.metadata().flag(t.read("ssm.v_head_reordered"), !is_next);
  t.copy({{"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
          {"ssm.conv_kernel", "linear_conv_kernel_dim"},
          {"ssm.group_count", "linear_num_key_heads"},
          {"ssm.state_size", "linear_key_head_dim"},
          {"ssm.time_step_rank", "linear_num_value_heads"}});
  const int64_t value_heads = t.size("ssm.time_step_rank");
  if (t.size("ssm.inner_size") % value_heads != 0)
    t.metadata().reject(t.read("ssm.inner_size"), "a multiple of ssm.time_step_rank");
  t.set("linear_value_head_dim", t.size("ssm.inner_size") / value_heads, "ssm.inner_size");
  t.copy_if_present({{"full_attention_interval", "full_attention_interval"}});
  if (t.has("attention.recurrent_layers")) {
    Json types = Json::array();
    for (const Json& is_recurrent : t.metadata().value(t.read("attention.recurrent_layers")).items)
      types.push(is_recurrent.text == "false" || is_recurrent.text == "0" ? "full_attention"
                                                                          : "linear_attention");
    t.set("layer_types", std::move(types), "attention.recurrent_layers");
  }

  t.split_rows("attn_qkv_gate", {"attn_qkv", "attn_gate"}, t.size("ssm.inner_size"));
  t.split_rows("ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}, value_heads);
  t.transform("ssm_a", restore_a_log);
  t.name_within_layers({
      {"post_attention_norm", "post_attention_layernorm"},
      {"attn_qkv", "linear_attn.in_proj_qkv"},
      {"attn_gate", "linear_attn.in_proj_z"},
      {"ssm_beta", "linear_attn.in_proj_b"},
      {"ssm_alpha", "linear_attn.in_proj_a"},
      {"ssm_in", "linear_attn.in_proj_qkvz"},
      {"ssm_ba", "linear_attn.in_proj_ba"},
      {"ssm_conv1d", "linear_attn.conv1d"},
      {"ssm_a", "linear_attn.A_log"},
      {"ssm_dt", "linear_attn.dt_bias"},
      {"ssm_dt.bias", "linear_attn.dt_bias"},
      {"ssm_norm", "linear_attn.norm"},
      {"ssm_out", "linear_attn.out_proj"},
  });
}

void qwen3_5_moe(Translation& t) {
  qwen3_5(t);
  read_experts(t, "num_experts");
  t.copy({{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}});
  t.name_within_layers({
      {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
      {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
      {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
      {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
  });
}

void qwen4(Translation& t) {
  qwen3_5_moe(t);
  read_ngram_table(t);
  t.set("output_gate_type", "sigmoid");
  t.copy({{"hyper_connection.count", "hc_count"},
          {"hyper_connection.low_rank", "hc_lowrank"},
          {"attention.indexer.head_count", "indexer_n_heads"},
          {"attention.indexer.key_length", "indexer_head_dim"},
          {"attention.indexer.top_k", "indexer_budget"}});
  t.set("indexer_kv_heads", 1);
  t.set("indexer_compress_ratio", shared_value(t, "attention.compress_ratios"), "attention.compress_ratios");
  t.split_rows("hc_attn_down_inject", {"hc_attn_down", "hc_attn_inject"}, t.size("hyper_connection.count"));
  t.split_rows("hc_ffn_down_inject", {"hc_ffn_down", "hc_ffn_inject"}, t.size("hyper_connection.count"));
  t.name_outside_layers({
      {"output_hc_norm", "model.hyper_connection_mixer.hc_norm"},
      {"output_hc_down", "model.hyper_connection_mixer.input_mix_weight_down"},
      {"output_hc_up", "model.hyper_connection_mixer.input_mix_weight_up"},
  });
  t.name_within_layers({
      {"hc_attn_norm", "attn_hyper_connection.hc_norm"},
      {"hc_attn_down", "attn_hyper_connection.input_mix_weight_down"},
      {"hc_attn_up", "attn_hyper_connection.input_mix_weight_up"},
      {"hc_attn_inject", "attn_hyper_connection.block_inject_weight"},
      {"hc_ffn_norm", "mlp_hyper_connection.hc_norm"},
      {"hc_ffn_down", "mlp_hyper_connection.input_mix_weight_down"},
      {"hc_ffn_up", "mlp_hyper_connection.input_mix_weight_up"},
      {"hc_ffn_inject", "mlp_hyper_connection.block_inject_weight"},
      {"indexer.q_proj", "self_attn.indexer.index_q_proj"},
      {"indexer.k_proj", "self_attn.indexer.index_k_proj"},
      {"indexer.q_norm", "self_attn.indexer.q_layernorm"},
      {"indexer.k_norm", "self_attn.indexer.k_layernorm"},
  });
}

}  // namespace telquel::gguf
