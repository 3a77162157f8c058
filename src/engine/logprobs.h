#pragma once

#include <span>

#include "telquel/model.h"

namespace telquel {

// The highest of the scores, or NaN if any is.
float highest_of(std::span<const float> scores);

// Throws the error for logits that hold a NaN or have no finite maximum.
[[noreturn]] void fail_on_logits(int64_t position);

// The log-softmax of the logits at `position`, for `chosen` and for the likeliest `alternatives` tokens.
Logprobs logprobs_of(std::span<const float> logits, int64_t position, TokenId chosen, int64_t alternatives);

}  // namespace telquel
