#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Whether `tokenizer` has DeepSeek V4's markers, and nothing in its folder points to another chat format.
bool has_deepseek_format(const Tokenizer& tokenizer);

// Returns an encoder that builds the same prompts as DeepSeek's encoding_dsv4.py. `tokenizer` must pass
// has_deepseek_format(), and outlive the encoder.
std::unique_ptr<PromptEncoder> make_deepseek_encoder(const Tokenizer& tokenizer);

}  // namespace telquel
