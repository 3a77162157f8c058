#pragma once

#include <string_view>

#include "jinja/value.h"
#include "telquel/chat.h"

namespace telquel {

// LFM2's earlier templates list tools but never read a message's tool_calls: they expect the calls in the
// message's content, with control tokens. If `source` is such a template, this appends the calls to the
// contents in variables["messages"], which must have been built from `conversation`.
void write_pythonic_calls(std::string_view source, const Conversation& conversation, jinja::Dict& variables);

}  // namespace telquel
