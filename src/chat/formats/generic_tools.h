#pragma once

#include <memory>

#include "chat/formats/prompt_encoder.h"

namespace telquel {

// Gives tools to a format that has no place for them. They are offered in the system message, and calls and
// results become the text of the assistant's and the user's turns, in Hermes's markup. Where `format` does
// write tools, or a conversation has none, nothing changes.
std::unique_ptr<PromptEncoder> with_generic_tools(std::unique_ptr<PromptEncoder> format);

}  // namespace telquel
