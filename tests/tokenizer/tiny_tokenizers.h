#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tokenizer/tokenizer.h"

// Each `patch` is a JSON merge patch for the tokenizer.json.
namespace telquel::testing {

using Ids = std::vector<TokenId>;

// Byte-level. Ids below 256 are the bytes; then "ab" 256, " ab" 257 and the special "<|endoftext|>" 258.
std::string byte_level_json(std::string_view patch = "{}");

// Llama 2's layout: <unk> 0, <s> 1, </s> 2, ▁ 3, h 4, i 5, hi 6, ▁hi 7, ▁▁ 8, and byte b as 9 + b.
std::string sentencepiece_json(std::string_view patch = "{}");

std::unique_ptr<Tokenizer> load_json(std::string_view json);

}  // namespace telquel::testing
