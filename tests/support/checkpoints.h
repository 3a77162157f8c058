#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>
#include <string>
#include <vector>

#include "support/support.h"
#include "tensor/tensor.h"

namespace telquel::testing {

struct Stored {
  std::string name;
  std::string dtype;
  Shape shape;
  std::string bytes;
};

// "38 c2" is two bytes.
inline std::string hex(std::string_view digits) {
  std::string bytes;
  for (size_t at = 0; at < digits.size(); at += 3) {
    bytes += static_cast<char>(std::stoi(std::string(digits.substr(at, 2)), nullptr, 16));
  }
  return bytes;
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string with_header(std::string_view header, std::string_view data) {
  return bytes_of<uint64_t>({header.size()}).append(header).append(data);
}

// Nothing is padded, so most tensors are unaligned.
inline std::string safetensors(const std::vector<Stored>& tensors) {
  std::vector<std::string> entries;
  std::string data;
  for (const Stored& t : tensors) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", t.name,
                                  t.dtype, fmt::join(t.shape, ","), data.size(),
                                  data.size() + t.bytes.size()));
    data += t.bytes;
  }
  return with_header(fmt::format("{{{}}}", fmt::join(entries, ",")), data);
}

inline constexpr int kTinyVocabulary = 61;

// Either sign, with magnitudes from 1/8 to 1/2, or from 1/2 to 2 in a vector.
inline Stored random_bf16(std::mt19937& random, const std::string& name, const Shape& shape) {
  std::vector<uint16_t> values(shape[0] * (shape.size() == 2 ? shape[1] : 1));
  for (uint16_t& bits : values) bits = (random() & 0x80FF) | (shape.size() == 2 ? 0x3E00 : 0x3F00);
  return {name, "BF16", shape, bytes_of(values)};
}

// A random two-layer Qwen2 in BF16, whose second layer has a window of 40.
inline void write_tiny_model(const TempFolder& folder) {
  constexpr int64_t kWidth = 36;
  std::mt19937 random(7);
  std::vector<Stored> tensors;
  const auto add = [&](const std::string& name, const Shape& shape) {
    tensors.push_back(random_bf16(random, name, shape));
  };
  add("model.embed_tokens.weight", {kTinyVocabulary, kWidth});
  add("model.norm.weight", {kWidth});
  add("lm_head.weight", {kTinyVocabulary, kWidth});
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    add(layer + "input_layernorm.weight", {kWidth});
    add(layer + "post_attention_layernorm.weight", {kWidth});
    for (const auto& [role, rows] : {std::pair{'q', kWidth}, {'k', 12}, {'v', 12}}) {
      add(fmt::format("{}self_attn.{}_proj.weight", layer, role), {rows, kWidth});
      add(fmt::format("{}self_attn.{}_proj.bias", layer, role), {rows});
    }
    add(layer + "self_attn.o_proj.weight", {kWidth, kWidth});
    add(layer + "mlp.gate_proj.weight", {70, kWidth});
    add(layer + "mlp.up_proj.weight", {70, kWidth});
    add(layer + "mlp.down_proj.weight", {kWidth, 70});
  }
  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json",
               R"({"model_type": "qwen2", "vocab_size": 61, "hidden_size": 36, "intermediate_size": 70,
      "num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "max_position_embeddings": 1200,
      "use_sliding_window": true, "sliding_window": 40, "max_window_layers": 1})");
}

inline std::vector<TokenId> random_tokens(int64_t count, unsigned seed, int vocabulary = kTinyVocabulary) {
  std::mt19937 random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % vocabulary);
  return tokens;
}

}  // namespace telquel::testing
