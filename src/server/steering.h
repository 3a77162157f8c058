#pragma once

#include <functional>
#include <memory>
#include <span>

#include "grammar/constraint.h"
#include "tokenizer/tokenizer.h"

namespace telquel::server {

// For tests, which script a reply by it: what is to limit the reply to `prompt` instead of `own`. Either
// constraint may be null.
using Steering = std::function<std::unique_ptr<Constraint>(
    const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::unique_ptr<Constraint> own)>;

}  // namespace telquel::server
