#pragma once

#include <string>
#include <string_view>

namespace telquel {

// The name that LlamaForCausalLM gives a tensor, from any of the ways that the family's checkpoints spell
// it.
std::string llama_tensor_name(std::string_view name);

}  // namespace telquel
