#pragma once

#include <string_view>

#include "chat/history.h"
#include "chat/reply/reply_format.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Returns a sample conversation for probing a template: a question, a call of sample_tool, and its result.
// The template variables are copied from `like`.
Conversation sample_exchange(const Conversation& like);

// Detects the markup that a model uses for reasoning and tool calls, by rendering `conversation` and a small
// sample with the model's template. `source` is the template's text.
ReplySyntax find_template_syntax(std::string_view source, const TryRender& render,
                                 const Conversation& conversation, const Tokenizer& tokenizer);

}  // namespace telquel
