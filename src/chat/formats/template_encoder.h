#pragma once

#include <memory>

#include "base/os/file.h"
#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Returns an encoder that turns a conversation into prompt tokens with a Jinja chat template. The template
// comes from `file`, or is the tokenizer's own if `file` is an empty path. `tokenizer` must outlive the
// encoder.
std::unique_ptr<PromptEncoder> make_template_encoder(const Path& file, const Tokenizer& tokenizer);

}  // namespace telquel
