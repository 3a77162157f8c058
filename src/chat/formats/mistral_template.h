#pragma once

#include "tokenizer/tokenizer.h"

namespace telquel {

// Returns the Tekken to give to make_mistral_encoder(), or null if the model does not use Mistral's format. A
// GGUF file of a fine-tuned model may have Mistral's markers in a template of its own, so its template must
// write a sample conversation as the built-in format does.
const Tokenizer* find_mistral_tokenizer(const Tokenizer& tokenizer);

}  // namespace telquel
