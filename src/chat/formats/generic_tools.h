#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"

namespace telquel {

// Adds tool calling to a chat format that has none. The tools are listed in the system message, and calls and
// results become text in the assistant's and the user's turns, in Hermes's markup. Nothing changes if
// `format` supports tools itself, or if a conversation uses no tools.
std::unique_ptr<PromptEncoder> with_generic_tools(std::unique_ptr<PromptEncoder> format);

}  // namespace telquel
