#pragma once

#include <cstdint>
#include <string_view>

#include "checkpoint/gguf/translation.h"

// The keys and tensor names that several families share.
namespace telquel::gguf {

void read_vocabulary(Translation& t, std::string_view embedding_module);
void read_layer_count(Translation& t, std::string_view config_key);

// Reads all that a decoder like Llama has, except its attention and its norms' epsilon. Returns the width of
// an attention head.
int64_t read_decoder(Translation& t);

// A hybrid model's file may count the key-value heads of each layer. A layer with none has the layer type
// `other_layers`.
void read_attention(Translation& t, int64_t head_dim, std::string_view other_layers = "");

// Each projection of a layer's experts is one tensor of [experts, outputs, inputs].
void read_experts(Translation& t, std::string_view count_key);

// Reads a key with a value for each layer, for a model that has one value for all. The value 0 marks a layer
// to which the key does not apply.
double shared_value(Translation& t, std::string_view key);

}  // namespace telquel::gguf
