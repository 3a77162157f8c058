#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Whether `tokenizer` is Mistral's Tekken tokenizer, in a version whose chat format is supported.
bool has_mistral_format(const Tokenizer& tokenizer);

// Returns an encoder that gives the same token ids as the mistral-common library. It also accepts histories
// that agents send but mistral-common rejects. `tokenizer` must pass has_mistral_format(), and outlive the
// encoder.
std::unique_ptr<PromptEncoder> make_mistral_encoder(const Tokenizer& tokenizer);

}  // namespace telquel
