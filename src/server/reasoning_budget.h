#pragma once

#include <memory>

#include "chat/reply_format.h"
#include "engine/constraint.h"
#include "text/tokenizer.h"

namespace telquel::server {

// `rules`, which may be null, and the end of the reasoning once that has `budget` tokens. Throws kUnsupported
// if the format's markers for reasoning are not single tokens.
std::unique_ptr<Constraint> limit_reasoning(int64_t budget, const ReplySyntax& syntax,
                                            const Tokenizer& tokenizer, std::unique_ptr<Constraint> rules);

}  // namespace telquel::server
