#include "checkpoint/bare_config.h"

#include <fmt/core.h>

#include <algorithm>

namespace telquel {
namespace {

constexpr int64_t kGpt2Vocabulary = 50257;

class Shapes {
 public:
  Shapes(const Checkpoint::Entries& entries, std::string_view prefix) : entries_(entries), prefix_(prefix) {}

  // Finds a tensor by `name`, first with the model's prefix and then without.
  const Tensor* find(const std::string& name) const {
    auto found = entries_.find(std::string(prefix_) + name);
    if (found == entries_.end()) found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second.tensor;
  }

  // The size of the module's weight matrix along `axis`, or 0 if there is no such matrix.
  int64_t size(const std::string& module, size_t axis) const {
    const Tensor* tensor = find(module + ".weight");
    return tensor != nullptr && tensor->shape.size() == 2 ? tensor->shape[axis] : 0;
  }

  int64_t count_layers(std::string_view list, std::string_view norm) const {
    int64_t count = 0;
    while (find(fmt::format("{}.{}.{}.weight", list, count, norm)) != nullptr) ++count;
    return count;
  }

 private:
  const Checkpoint::Entries& entries_;
  std::string_view prefix_;
};

void supply_size(Config& config, std::string_view key, int64_t size) {
  if (size > 0) config.supply(key, std::to_string(size));
}

void supply_flag(Config& config, std::string_view key, bool flag) {
  config.supply(key, flag ? "true" : "false");
}

// transformers' GPT-2 stores a layer's matrices as [inputs, outputs], and nanoGPT as [outputs, inputs].
void supply_gpt2(const Shapes& shapes, Config& config) {
  const bool transposed = shapes.size("h.0.attn.c_attn", 0) < shapes.size("h.0.attn.c_attn", 1);
  const int64_t vocabulary = shapes.size("wte", 0);
  config.supply("model_type", transposed ? "gpt2" : "nanogpt");
  supply_size(config, "vocab_size", vocabulary);
  supply_size(config, "n_embd", shapes.size("wte", 1));
  supply_size(config, "block_size", shapes.size("wpe", 0));
  supply_size(config, "n_inner", shapes.size("h.0.mlp.c_fc", transposed ? 1 : 0));
  supply_size(config, "n_layer", std::max(shapes.count_layers("h", "ln_1"), shapes.count_layers("h", "ln1")));
  supply_flag(config, "bias", shapes.find("ln_f.bias") != nullptr);
  // nanoGPT pads GPT-2's vocabulary to a multiple of 64.
  if (vocabulary == kGpt2Vocabulary || vocabulary == 50304) {
    supply_size(config, "unpadded_vocab_size", kGpt2Vocabulary);
    supply_size(config, "eos_token_id", kGpt2Vocabulary - 1);
  }
}

void supply_llama(const Shapes& shapes, Config& config) {
  supply_size(config, "vocab_size", shapes.size("embed_tokens", 0));
  supply_size(config, "hidden_size", shapes.size("embed_tokens", 1));
  supply_size(config, "intermediate_size", shapes.size("layers.0.mlp.up_proj", 0));
  supply_size(config, "num_hidden_layers", shapes.count_layers("layers", "input_layernorm"));
  supply_flag(config, "tie_word_embeddings", shapes.find("lm_head.weight") == nullptr);
  supply_flag(config, "attention_bias", shapes.find("layers.0.self_attn.o_proj.bias") != nullptr);
  supply_flag(config, "mlp_bias", shapes.find("layers.0.mlp.up_proj.bias") != nullptr);
  if (!config.has("num_attention_heads")) return;
  const int64_t queries = shapes.size("layers.0.self_attn.q_proj", 0);
  const int64_t keys = shapes.size("layers.0.self_attn.k_proj", 0);
  const int64_t heads = config.size("num_attention_heads");
  if (queries == 0) return;
  if (queries % heads != 0 || keys % (queries / heads) != 0)
    config.reject("num_attention_heads",
                  fmt::format("a number that fits {} queries and {} keys", queries, keys));
  supply_size(config, "head_dim", queries / heads);
  supply_size(config, "num_key_value_heads", keys / (queries / heads));
}

}  // namespace

void supply_from_shapes(const Checkpoint::Entries& entries, Config& config) {
  if (const Shapes shapes(entries, "transformer."); shapes.size("h.0.attn.c_attn", 0) > 0)
    supply_gpt2(shapes, config);
  if (const Shapes shapes(entries, "model."); shapes.size("embed_tokens", 0) > 0)
    supply_llama(shapes, config);
}

}  // namespace telquel
