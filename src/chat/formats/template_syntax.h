#pragma once

#include <string_view>

#include "chat/history.h"
#include "chat/reply/reply_format.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// A sample conversation for probing a template: a question, a call of sample_tool, and its result. It has the
// variables of `like`.
Conversation sample_exchange(const Conversation& like);

// Finds out how a template's model reasons and calls tools, from what the template writes for a small example
// with the tools and variables of `conversation`. `source` is the template's text.
ReplySyntax find_template_syntax(std::string_view source, const TryRender& render,
                                 const Conversation& conversation, const Tokenizer& tokenizer);

}  // namespace telquel
