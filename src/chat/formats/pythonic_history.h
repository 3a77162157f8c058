#pragma once

#include <string_view>

#include "jinja/value.h"
#include "telquel/chat.h"

namespace telquel {

// LFM2's earlier templates list tools but never read a message's tool_calls: they expect the calls in its
// content, with their control tokens. If `source` is such a template, this writes the calls into the messages
// in `variables`, which must be those of `conversation`.
void write_pythonic_calls(std::string_view source, const Conversation& conversation, jinja::Dict& variables);

}  // namespace telquel
