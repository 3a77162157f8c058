#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Whether `tokenizer` is a Tekken of a version whose chat format is known here.
bool has_mistral_format(const Tokenizer& tokenizer);

// Gives the same ids as mistral-common, and also accepts histories that agents send but its validator
// rejects. `tokenizer` must have the format, and outlive the encoder.
std::unique_ptr<PromptEncoder> make_mistral_encoder(const Tokenizer& tokenizer);

}  // namespace telquel
