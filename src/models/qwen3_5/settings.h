#pragma once

#include <optional>
#include <vector>

#include "models/blocks/experts.h"
#include "models/blocks/mlp.h"

namespace telquel::qwen3_5 {

// The heads of the gated delta rule.
struct DeltaHeads {
  int64_t keys;
  int64_t values;
  int64_t key_dim;
  int64_t value_dim;
};

// transformers' default values for absent config keys, which differ between the families.
struct Defaults {
  int64_t vocabulary, width, layers, kv_heads;
  int64_t inner_width;      // of the dense MLP; 0 if there is none
  int64_t experts, chosen;  // 0 if there are none
  double rotary_share = 0.25;
  bool has_indexer = false;  // so layer_types may call its attention by other names
};

struct Settings {
  int64_t vocabulary, width, layers, context;
  double epsilon;
  Activation activation;
  bool tied;

  std::vector<bool> attends;  // per layer: true for attention, false for the delta rule
  Heads heads;
  Bias attention_bias;
  Rotary rotary;

  DeltaHeads delta;
  int64_t taps;
  Activation delta_gate;           // the activation of the gate on the delta rule's output
  bool fuses_by_key_head = false;  // Qwen3-Next has in_proj_qkvz and in_proj_ba

  int64_t inner_width = 0;
  std::optional<Mixture> mixture;
  int64_t shared_width = 0;     // the inner width of the shared expert
  std::vector<bool> is_sparse;  // per layer: true for a mixture of experts, false for a dense MLP
};

// Reads the keys that Qwen3.5 and the families built on it have in common.
Settings read_settings(const Config& config, const Defaults& usual);

// Whether an entry of layer_types stands for attention.
bool names_attention(std::string_view type, bool has_indexer);

// Throws unless the config describes a draft head of one layer that shares the model's embedding.
void check_draft_head(const Config& config);

}  // namespace telquel::qwen3_5
