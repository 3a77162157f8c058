#pragma once

#include <memory>

#include "chat/reply/reply_format.h"
#include "grammar/constraint.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

struct ReasoningLimit {
  bool may_begin = true;
  int64_t tokens = 0;  // reasoning is closed after this many tokens, even if the prompt opened it
};

// Returns a constraint that enforces both `limit` and `rules`, which may be null. Throws kUnsupported if the
// format's markers for reasoning are not single tokens. `tokenizer` must outlive the result.
std::unique_ptr<Constraint> limit_reasoning(ReasoningLimit limit, const ReplyFormat& format,
                                            const Tokenizer& tokenizer, std::unique_ptr<Constraint> rules);

}  // namespace telquel
