#pragma once

#include <string>
#include <string_view>

namespace telquel {

// Maps a tensor's name in any checkpoint layout of the Llama family to its name in LlamaForCausalLM.
std::string llama_tensor_name(std::string_view name);

}  // namespace telquel
