#pragma once

#include <memory>

#include "base/os/file.h"
#include "chat/formats/prompt_encoder.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Writes conversations with the Jinja template in `file`, or with that of `folder` if `file` is empty.
// `folder` holds the tokenizer's files, and may be empty. `tokenizer` must outlive the encoder.
std::unique_ptr<PromptEncoder> make_template_encoder(const Path& folder, const Path& file,
                                                     const Tokenizer& tokenizer);

}  // namespace telquel
