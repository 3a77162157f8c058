#include "checkpoint/gguf/deepseek.h"

#include "checkpoint/gguf/common_keys.h"

namespace telquel::gguf {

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
  t.expect("rope.scaling.yarn_attn_factor", 1);  // This model's YaRN does not scale the rotation.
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

}  // namespace telquel::gguf
