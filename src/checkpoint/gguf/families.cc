// How llama.cpp's converter stores each architecture. A new one needs a line in kFamilies, and a function for
// the keys and tensor names that it does not share with the others.

#include "checkpoint/gguf/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace telquel::gguf {
namespace {

// Parts that several families share.

void read_vocabulary(Translation& t, std::string_view embedding_module) {
  t.name_outside_layers({{"token_embd", embedding_module}, {"output", "lm_head"}});
  // The embedding has the size of the padded vocabulary, which the metadata need not give.
  if (const Tensor* embedding = t.find("token_embd.weight");
      embedding != nullptr && !embedding->shape.empty())
    t.set("vocab_size", embedding->shape[0]);
  t.set("tie_word_embeddings", t.find("output.weight") == nullptr);
  t.copy_if_present({{"attention.causal", "is_causal"}});
  t.ignore({"vocab_size", "pooling_type", "tensor_data_layout"});
}

// block_count includes the blocks of the draft head. Some files declare a head that they do not count.
void read_layer_count(Translation& t, std::string_view config_key) {
  const int64_t blocks = t.size("block_count");
  int64_t drafts = t.metadata().integer(t.read("nextn_predict_layers"), 0);
  if (drafts < 0 || drafts >= blocks)
    t.metadata().reject(t.read("nextn_predict_layers"), "below block_count");
  const auto has = [&](std::string_view tensor) {
    return t.find(fmt::format("blk.{}.{}", blocks - drafts, tensor)) != nullptr;
  };
  if (has("attn_norm.weight") && !has("nextn.eh_proj.weight")) drafts = 0;
  t.names.layers = blocks - drafts;
  t.names.draft_layers = drafts;
  t.set(config_key, blocks - drafts, "block_count");
  if (drafts > 0) t.set("mtp_num_hidden_layers", drafts, "nextn_predict_layers");
}

// Llama 3's scaling is not among these keys. It is the tensor rope_freqs, which blocks/rope.cc applies.
void read_rope(Translation& t) {
  t.set("rope_theta", 10000);
  t.copy_if_present({
      {"rope.freq_base", "rope_theta"},
      {"rope.scaling.original_context_length", "rope_scaling.original_max_position_embeddings"},
      {"rope.scaling.yarn_attn_factor", "rope_scaling.attention_factor"},
      {"rope.scaling.yarn_beta_fast", "rope_scaling.beta_fast"},
      {"rope.scaling.yarn_beta_slow", "rope_scaling.beta_slow"},
      {"rope.scaling.yarn_truncate", "rope_scaling.truncate"},
      {"rope.scaling.yarn_log_multiplier", "rope_scaling.mscale_all_dim"},
  });
  if (t.has("rope.scaling.yarn_log_multiplier")) t.set("rope_scaling.mscale", 1);
  t.expect("rope.scaling.attn_factor", 1);
  t.expect("rope.scaling.yarn_ext_factor", 1);
  t.ignore({"rope.scaling.finetuned", "rope.scale_linear"});

  const char* factor_key = t.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
  const double factor = t.metadata().number(t.read(factor_key), 0);
  const std::string type = t.metadata().text(t.read("rope.scaling.type"), "linear");
  const bool is_plain = type == "none" || (factor == 0 && (type == "linear" || type == "yarn"));
  t.set("rope_scaling.rope_type", is_plain ? "default" : type, "rope.scaling.type");
  if (!is_plain) t.set("rope_scaling.factor", factor, factor_key);
}

// Returns the width of an attention head.
int64_t read_decoder(Translation& t) {
  read_vocabulary(t, "model.embed_tokens");
  read_layer_count(t, "num_hidden_layers");
  read_rope(t);
  t.copy({{"context_length", "max_position_embeddings"},
          {"embedding_length", "hidden_size"},
          {"attention.head_count", "num_attention_heads"}});
  t.copy_if_present({{"feed_forward_length", "intermediate_size"}});
  const int64_t head_dim =
      t.size("attention.key_length",
             std::max<int64_t>(t.size("embedding_length") / t.size("attention.head_count"), 1));
  t.set("head_dim", head_dim, "attention.key_length");
  t.expect("attention.value_length", static_cast<double>(head_dim));
  t.name_outside_layers({{"output_norm", "model.norm"}});
  t.name_within_layers({
      {"attn_norm", "input_layernorm"},
      {"ffn_norm", "post_attention_layernorm"},
      {"ffn_gate", "mlp.gate_proj"},
      {"ffn_up", "mlp.up_proj"},
      {"ffn_down", "mlp.down_proj"},
  });
  return head_dim;
}

void read_attention(Translation& t, int64_t head_dim, int64_t kv_heads) {
  t.set("num_key_value_heads", kv_heads, "attention.head_count_kv");
  // The models round head_dim * partial_rotary_factor down, so the factor must not fall short.
  const int64_t rotated = t.size("rope.dimension_count", head_dim);
  const double share = static_cast<double>(rotated) / static_cast<double>(head_dim);
  t.set("partial_rotary_factor", rotated == head_dim ? 1 : std::nextafter(share, 2.0),
        "rope.dimension_count");
  // A layer of linear attention has an attn_qkv too, but no attn_output.
  t.split_rows("attn_qkv", {"attn_q", "attn_k", "attn_v"}, kv_heads * head_dim, "attn_output.weight");
  t.set("attention_bias", t.has_in_any_layer("attn_q.bias"));
  t.name_within_layers({
      {"attn_q", "self_attn.q_proj"},
      {"attn_k", "self_attn.k_proj"},
      {"attn_v", "self_attn.v_proj"},
      {"attn_output", "self_attn.o_proj"},
      {"attn_q_norm", "self_attn.q_norm"},
      {"attn_k_norm", "self_attn.k_norm"},
  });
}

// Each projection of a layer's experts is one tensor of [experts, outputs, inputs].
void read_experts(Translation& t, std::string_view count_key) {
  t.copy({{"expert_count", count_key},
          {"expert_used_count", "num_experts_per_tok"},
          {"expert_feed_forward_length", "moe_intermediate_size"}});
  t.set("norm_topk_prob", true);
  t.copy_if_present({{"expert_weights_norm", "norm_topk_prob"}});
  t.expect("expert_group_count", 1);
  t.expect("expert_group_used_count", 1);
  t.name_within_layers({
      {"ffn_gate_inp", "mlp.gate"},
      {"ffn_gate_exps", "mlp.experts.gate_proj"},
      {"ffn_up_exps", "mlp.experts.up_proj"},
      {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
      {"ffn_down_exps", "mlp.experts.down_proj"},
  });
}

// Reads a key with a value for each layer, for a model that has one value for all. The value 0 marks a layer
// to which the key does not apply.
double shared_value(Translation& t, std::string_view key) {
  const Json& given = t.metadata().value(t.read(key));
  double shared = 0;
  for (const Json& item : given.is_array() ? std::span(given.items) : std::span(&given, 1)) {
    const double value = item.as<double>().value_or(-1);
    if (value < 0 || value > 1 << 30 || (value != 0 && shared != 0 && value != shared))
      t.metadata().reject(t.read(key), "one number for all the layers that have it");
    shared = std::max(shared, value);
  }
  return shared;
}

// The families.

void dense_decoder(Translation& t) {
  const int64_t head_dim = read_decoder(t);
  read_attention(t, head_dim, t.size("attention.head_count_kv", t.size("attention.head_count")));
  t.copy({{"attention.layer_norm_rms_epsilon", "rms_norm_eps"}});
}

void llama(Translation& t) {
  dense_decoder(t);
  t.set("mlp_bias", t.has_in_any_layer("ffn_up.bias"));
  t.copy_if_present({{"attention.sliding_window", "sliding_window"}});
  if (t.metadata().integer(t.read("expert_count"), 0) != 0) {
    fail(ErrorCode::kUnsupported, "{} marks a Mixtral, which is not supported",
         t.metadata().where(t.read("expert_count")));
  }
  t.expect("expert_used_count", 0);
}

void mistral3(Translation& t) {
  llama(t);
  t.copy_if_present({{"attention.temperature_scale", "rope_scaling.llama_4_scaling_beta"}});
}

void qwen3_moe(Translation& t) {
  constexpr int kSoftmax = 1;
  dense_decoder(t);
  read_experts(t, "num_experts");
  t.expect("expert_gating_func", kSoftmax);
  t.ignore({"expert_shared_feed_forward_length"});  // A shared expert would show as unexpected tensors.
}

void gpt2(Translation& t) {
  read_vocabulary(t, "transformer.wte");
  read_layer_count(t, "n_layer");
  t.copy({{"context_length", "n_positions"},
          {"embedding_length", "n_embd"},
          {"feed_forward_length", "n_inner"},
          {"attention.head_count", "n_head"},
          {"attention.layer_norm_epsilon", "layer_norm_epsilon"}});
  t.expect("attention.head_count_kv", static_cast<double>(t.size("attention.head_count")));
  t.names.layer_list = "transformer.h";
  t.name_outside_layers({{"position_embd", "transformer.wpe"}, {"output_norm", "transformer.ln_f"}});
  t.name_within_layers({
      {"attn_norm", "ln_1"},
      {"attn_qkv", "attn.c_attn"},
      {"attn_output", "attn.c_proj"},
      {"ffn_norm", "ln_2"},
      {"ffn_up", "mlp.c_fc"},
      {"ffn_down", "mlp.c_proj"},
  });
}

// A convolution layer is one that has no key-value heads.
void lfm2(Translation& t) {
  const int64_t head_dim = read_decoder(t);
  read_attention(t, head_dim, static_cast<int64_t>(shared_value(t, "attention.head_count_kv")));
  Json types = Json::array();
  for (const int64_t heads : t.metadata().integers(t.read("attention.head_count_kv")))
    types.push(heads == 0 ? "conv" : "full_attention");
  t.set("layer_types", std::move(types), "attention.head_count_kv");
  t.copy({{"attention.layer_norm_rms_epsilon", "norm_eps"}, {"shortconv.l_cache", "conv_L_cache"}});
  t.set("block_auto_adjust_ff_dim", false);
  t.set("conv_bias", t.has_in_any_layer("shortconv.conv.bias"));
  t.name_outside_layers({{"token_embd_norm", "model.embedding_norm"}});
  t.name_within_layers({
      {"attn_norm", "operator_norm"},
      {"attn_output", "self_attn.out_proj"},
      {"attn_q_norm", "self_attn.q_layernorm"},
      {"attn_k_norm", "self_attn.k_layernorm"},
      {"shortconv.conv", "conv.conv"},
      {"shortconv.in_proj", "conv.in_proj"},
      {"shortconv.out_proj", "conv.out_proj"},
      {"ffn_norm", "ffn_norm"},
      {"ffn_gate", "feed_forward.w1"},
      {"ffn_up", "feed_forward.w3"},
      {"ffn_down", "feed_forward.w2"},
  });
}

// ssm_a is -exp(A_log), which may have been rounded to zero.
float restore_a_log(float stored) {
  return stored <= 0 ? std::log(std::max(-stored, std::numeric_limits<float>::min())) : NAN;
}

// GGUF names the sizes and tensors of the gated delta rule after Mamba's.
void qwen3_5(Translation& t) {
  dense_decoder(t);
  t.copy({{"ssm.conv_kernel", "linear_conv_kernel_dim"},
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
  t.ignore({"rope.dimension_sections"});  // A text token has one position on all of M-RoPE's axes.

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

void deepseek_v4(Translation& t) {
  constexpr int kRootOfSoftplus = 4;
  read_decoder(t);
  read_experts(t, "n_routed_experts");
  t.copy({
      {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
      {"attention.q_lora_rank", "q_lora_rank"},
      {"attention.sliding_window", "sliding_window"},
      {"attention.output_group_count", "o_groups"},
      {"attention.output_lora_rank", "o_lora_rank"},
      {"attention.compress_ratios", "compress_ratios"},
      {"attention.compress_rope_freq_base", "compress_rope_theta"},
      {"attention.indexer.head_count", "index_n_heads"},
      {"attention.indexer.key_length", "index_head_dim"},
      {"attention.indexer.top_k", "index_topk"},
      {"rope.dimension_count", "qk_rope_head_dim"},
      {"hyper_connection.count", "hc_mult"},
      {"hyper_connection.sinkhorn_iterations", "hc_sinkhorn_iters"},
      {"hyper_connection.epsilon", "hc_eps"},
      {"hash_layer_count", "num_hash_layers"},
      {"expert_shared_count", "n_shared_experts"},
      {"expert_weights_scale", "routed_scaling_factor"},
  });
  t.copy_if_present({{"attention.head_count_kv", "num_key_value_heads"}});
  t.expect("expert_gating_func", kRootOfSoftplus);
  const double limit = shared_value(t, "swiglu_clamp_exp");
  t.set("swiglu_limit", limit, "swiglu_clamp_exp");
  if (t.has("swiglu_clamp_shexp") && shared_value(t, "swiglu_clamp_shexp") != limit)
    t.metadata().reject(t.read("swiglu_clamp_shexp"), "the same as swiglu_clamp_exp");
  t.ignore({"embedding_length_out"});  // the width of all the residual streams
  t.name_outside_layers({
      {"output_hc_fn.weight", "model.hc_head.hc_fn"},
      {"output_hc_base.weight", "model.hc_head.hc_base"},
      {"output_hc_scale.weight", "model.hc_head.hc_scale"},
  });
  t.name_within_layers({
      {"hc_attn_fn.weight", "attn_hc.fn"},
      {"hc_attn_base.weight", "attn_hc.base"},
      {"hc_attn_scale.weight", "attn_hc.scale"},
      {"hc_ffn_fn.weight", "ffn_hc.fn"},
      {"hc_ffn_base.weight", "ffn_hc.base"},
      {"hc_ffn_scale.weight", "ffn_hc.scale"},
      {"attn_sinks.weight", "self_attn.sinks"},
      {"attn_q_a", "self_attn.q_a_proj"},
      {"attn_q_a_norm", "self_attn.q_a_norm"},
      {"attn_q_b", "self_attn.q_b_proj"},
      {"attn_kv", "self_attn.kv_proj"},
      {"attn_kv_a_norm", "self_attn.kv_norm"},
      {"attn_output_a", "self_attn.o_a_proj"},
      {"attn_output_b", "self_attn.o_b_proj"},
      {"attn_compressor_kv", "self_attn.compressor.kv_proj"},
      {"attn_compressor_gate", "self_attn.compressor.gate_proj"},
      {"attn_compressor_ape.weight", "self_attn.compressor.position_bias"},
      {"attn_compressor_norm", "self_attn.compressor.kv_norm"},
      {"indexer.attn_q_b", "self_attn.compressor.indexer.q_b_proj"},
      {"indexer.proj", "self_attn.compressor.indexer.scorer.weights_proj"},
      {"indexer_compressor_kv", "self_attn.compressor.indexer.kv_proj"},
      {"indexer_compressor_gate", "self_attn.compressor.indexer.gate_proj"},
      {"indexer_compressor_ape.weight", "self_attn.compressor.indexer.position_bias"},
      {"indexer_compressor_norm", "self_attn.compressor.indexer.kv_norm"},
      {"ffn_gate_tid2eid.weight", "mlp.gate.tid2eid"},
      {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
      {"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
      {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
      {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
  });
}

struct Family {
  std::string_view architecture;  // general.architecture
  std::string_view model_type;
  void (*read)(Translation&);
  Conversion conversion;
};

constexpr Conversion kLikeLlama{.interleaved_rope = true};
constexpr Conversion kLikeQwen35{.norms_include_one = true, .tiled_value_heads = true};

constexpr auto kFamilies = std::to_array<Family>({
    {"deepseek4", "deepseek_v4", deepseek_v4},
    {"gpt2", "gpt2", gpt2},
    {"lfm2", "lfm2", lfm2},
    {"llama", "llama", llama, kLikeLlama},
    {"mistral3", "ministral3", mistral3, kLikeLlama},
    {"qwen2", "qwen2", dense_decoder},
    {"qwen3", "qwen3", dense_decoder},
    {"qwen35", "qwen3_5_text", qwen3_5, kLikeQwen35},
    {"qwen35moe", "qwen3_5_moe_text", qwen3_5_moe, kLikeQwen35},
    {"qwen3moe", "qwen3_moe", qwen3_moe},
    {"qwen3next", "qwen3_next", qwen3_5_moe, {.norms_include_one = true}},
    {"qwen4exp", "qwen4_exp_text", qwen4, kLikeQwen35},
});

}  // namespace

Conversion translate_family(Translation& translation) {
  constexpr std::string_view kKey = "general.architecture";
  const std::string architecture = translation.metadata().text(kKey);
  const auto* family = std::ranges::find(kFamilies, architecture, &Family::architecture);
  if (family == kFamilies.end()) {
    std::string known;
    for (const Family& each : kFamilies)
      known += fmt::format("{}{}", known.empty() ? "" : ", ", each.architecture);
    fail(ErrorCode::kUnsupported, "{} is {}, an unknown architecture; the supported ones are {}",
         translation.metadata().where(kKey), quote(architecture), known);
  }
  translation.set("model_type", family->model_type);
  family->read(translation);
  return family->conversion;
}

}  // namespace telquel::gguf
