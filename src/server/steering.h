#pragma once

#include <functional>
#include <memory>
#include <span>

#include "grammar/constraint.h"
#include "tokenizer/tokenizer.h"

namespace telquel::server {

// A hook through which tests script a reply. It returns the constraint to use for the reply to `prompt`, in
// place of `own`, the constraint that the request asked for. Either constraint may be null.
using Steering = std::function<std::unique_ptr<Constraint>(
    const Tokenizer& tokenizer, std::span<const TokenId> prompt, std::unique_ptr<Constraint> own)>;

}  // namespace telquel::server
